ingot_library(IngotPipeline
  SOURCES Pipeline.cpp
  DEPENDS IngotFunctionalize IngotDecompose IngotControl IngotSimplify IngotPartition
  IngotSchedule IngotPlanPasses IngotQuantize IngotExternal IngotSharding IngotAutodiff)
