ingot_library(IngotDriver
  SOURCES Compile.cpp Constants.cpp CustomOps.cpp JsonFile.cpp Lowering.cpp MeshOptions.cpp
    ShardPlan.cpp TextFile.cpp Tuning.cpp TuningFile.cpp
  DEPENDS IngotArchive IngotLink IngotPipeline IngotTargetCPU IngotTargetCUDA)
