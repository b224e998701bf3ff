ingot_library(IngotDriver SOURCES Compile.cpp Constants.cpp CustomOps.cpp JsonFile.cpp MeshOptions.cpp Lowering.cpp Tuning.cpp
  DEPENDS IngotArchive IngotLink IngotPipeline IngotTargetCPU IngotTargetCUDA)
