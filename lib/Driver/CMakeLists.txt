ingot_library(IngotDriver
  SOURCES Compile.cpp Constants.cpp CustomOps.cpp JsonFile.cpp Lowering.cpp MeshOptions.cpp
    Tuning.cpp
  DEPENDS IngotArchive IngotLink IngotPipeline IngotTargetCPU IngotTargetCUDA)
