ingot_library(IngotKernel SOURCES Kernel.cpp DEPENDS IngotPrim)
ingot_tablegen(IngotKernel ingot/Dialect/Kernel/Kernel.td
  KernelDialect.h.inc "-gen-dialect-decls -dialect=kernel"
  KernelDialect.cpp.inc "-gen-dialect-defs -dialect=kernel"
  KernelTypes.h.inc "-gen-typedef-decls -typedefs-dialect=kernel"
  KernelTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=kernel"
  KernelOps.h.inc -gen-op-decls KernelOps.cpp.inc -gen-op-defs)
ingot_tablegen(IngotKernel ingot/Dialect/Kernel/KernelEnums.td
  KernelEnums.h.inc -gen-enum-decls KernelEnums.cpp.inc -gen-enum-defs)
