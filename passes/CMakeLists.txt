ingot_library(IngotPipeline
  SOURCES Pipeline.cpp
  DEPENDS IngotAutodiff IngotControl IngotDecompose IngotExternal IngotFunctionalize IngotLegalize
    IngotOptimize IngotOrigins IngotPartition IngotPlanPasses IngotQuantize IngotSchedule
    IngotSharding IngotSimplify)
