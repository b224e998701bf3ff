ingot_library(IngotPlan SOURCES Control.cpp External.cpp Liveness.cpp Plan.cpp DEPENDS IngotPrim)
ingot_tablegen(IngotPlan ingot/Dialect/Plan/PlanOps.td
  PlanDialect.h.inc "-gen-dialect-decls -dialect=plan"
  PlanDialect.cpp.inc "-gen-dialect-defs -dialect=plan"
  PlanAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=plan"
  PlanAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=plan"
  PlanTypes.h.inc "-gen-typedef-decls -typedefs-dialect=plan"
  PlanTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=plan"
  PlanOps.h.inc -gen-op-decls
  PlanOps.cpp.inc -gen-op-defs)
ingot_tablegen(IngotPlan ingot/Dialect/Plan/External.td
  External.h.inc -gen-op-decls External.cpp.inc -gen-op-defs)
ingot_tablegen(IngotPlan ingot/Dialect/Plan/Control.td
  ControlOps.h.inc -gen-op-decls ControlOps.cpp.inc -gen-op-defs)
