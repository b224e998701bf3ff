ingot_library(IngotQuantize
  SOURCES Codes.cpp Layout.cpp LowerPrecision.cpp PackWeights.cpp QuantizeWeights.cpp
  DEPENDS IngotSimplify)
ingot_tablegen(IngotQuantize ingot/Passes/Quantize.td
  Quantize.h.inc "-gen-pass-decls -name Quantize")
