ingot_library(IngotPlanPasses SOURCES PlanMemory.cpp DEPENDS IngotPlan)
ingot_tablegen(IngotPlanPasses ingot/Passes/Plan.td Plan.h.inc "-gen-pass-decls -name Plan")
