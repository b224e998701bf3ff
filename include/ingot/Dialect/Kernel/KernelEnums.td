#ifndef INGOT_DIALECT_KERNEL_ENUMS_TD
#define INGOT_DIALECT_KERNEL_ENUMS_TD

include "ingot/Dialect/Enum.td"

def Kernel_Kind : Ingot_Enum<"kernel", "Kind", "kind of kernel",
                             ["Pointwise", "Reduction", "Scan", "Scatter", "Gemm", "Attention"]>;

#endif
