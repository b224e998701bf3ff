ingot_library(IngotDriver SOURCES Compile.cpp Constants.cpp Lowering.cpp Tuning.cpp
  DEPENDS IngotArchive IngotLink IngotPipeline IngotTargetCPU IngotTargetCUDA)
