ingot_library(IngotDriver SOURCES Compile.cpp Constants.cpp Lowering.cpp
  DEPENDS IngotArchive IngotLink IngotPipeline IngotTargetCPU IngotTargetCUDA)
