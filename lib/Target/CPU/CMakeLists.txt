ingot_library(IngotTargetCPU
  SOURCES ConvertToLlvm.cpp Elementary.cpp Emit.cpp ExpandMath.cpp Indices.cpp LowerKernels.cpp
    Machine.cpp Number.cpp
  DEPENDS IngotKernel)
ingot_tablegen(IngotTargetCPU ingot/Target/CPU/Passes.td Passes.h.inc "-gen-pass-decls -name Cpu")
