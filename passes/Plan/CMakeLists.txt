ingot_library(IngotPlanPasses
  SOURCES Buffers.cpp Packing.cpp PlanLaunches.cpp PlanMemory.cpp Steering.cpp
  DEPENDS IngotKernel IngotPlan IngotTargetCUDA)
ingot_tablegen(IngotPlanPasses ingot/Passes/Plan.td Plan.h.inc "-gen-pass-decls -name Plan")
