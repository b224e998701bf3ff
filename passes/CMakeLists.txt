ingot_library(IngotPipeline
  SOURCES Pipeline.cpp
  DEPENDS IngotFunctionalize IngotDecompose IngotSimplify IngotPartition IngotSchedule
  IngotPlanPasses IngotQuantize IngotExternal IngotAutodiff)
