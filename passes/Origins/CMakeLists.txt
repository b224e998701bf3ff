ingot_library(IngotOrigins
  SOURCES Cost.cpp DescribeKernels.cpp RecordNodes.cpp
  DEPENDS IngotAnalysis IngotKernel IngotTargetCUDA)
ingot_tablegen(IngotOrigins ingot/Passes/Origins.td Origins.h.inc "-gen-pass-decls -name Origins")
