ingot_library(IngotPipeline
  SOURCES Pipeline.cpp
  DEPENDS IngotFunctionalize IngotDecompose IngotControl IngotSimplify IngotPartition
  IngotSchedule IngotOrigins IngotPlanPasses IngotQuantize IngotExternal IngotSharding
  IngotAutodiff)
