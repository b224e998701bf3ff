ingot_library(IngotControl SOURCES NumberDraws.cpp SinkWeights.cpp DEPENDS IngotPrim)
ingot_tablegen(IngotControl ingot/Passes/Control.td
  Control.h.inc "-gen-pass-decls -name Control")
