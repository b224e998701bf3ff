ingot_library(IngotPrim
  SOURCES Access.cpp Attention.cpp Control.cpp Convolution.cpp Detach.cpp Dialect.cpp Effects.cpp
    External.cpp Mesh.cpp Quantized.cpp Tensor.cpp Verify.cpp
  DEPENDS IngotSupport IngotSymbolic)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/PrimOps.td
  PrimDialect.h.inc -gen-dialect-decls PrimDialect.cpp.inc -gen-dialect-defs
  PrimEnums.h.inc -gen-enum-decls PrimEnums.cpp.inc -gen-enum-defs
  PrimAttrs.h.inc -gen-attrdef-decls PrimAttrs.cpp.inc -gen-attrdef-defs
  PrimTypes.h.inc -gen-typedef-decls PrimTypes.cpp.inc -gen-typedef-defs
  PrimOps.h.inc -gen-op-decls PrimOps.cpp.inc -gen-op-defs)
# Operations that few passes know have headers of their own, so that changing one rebuilds little.
foreach(part Attention Detach Effects External Quantized)
  ingot_tablegen(IngotPrim ingot/Dialect/Prim/${part}.td
    ${part}.h.inc -gen-op-decls ${part}.cpp.inc -gen-op-defs)
endforeach()
foreach(part Control Random)
  ingot_tablegen(IngotPrim ingot/Dialect/Prim/${part}.td
    ${part}Ops.h.inc -gen-op-decls ${part}Ops.cpp.inc -gen-op-defs)
endforeach()
