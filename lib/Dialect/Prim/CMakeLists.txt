ingot_library(IngotPrim
  SOURCES Access.cpp Attention.cpp Control.cpp Convolution.cpp Dialect.cpp Effects.cpp
    Expectations.cpp External.cpp Mesh.cpp Quantized.cpp Tensor.cpp Verify.cpp
  DEPENDS IngotSupport IngotSymbolic)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/PrimOps.td
  PrimDialect.h.inc -gen-dialect-decls PrimDialect.cpp.inc -gen-dialect-defs
  PrimEnums.h.inc -gen-enum-decls PrimEnums.cpp.inc -gen-enum-defs
  PrimAttrs.h.inc -gen-attrdef-decls PrimAttrs.cpp.inc -gen-attrdef-defs
  PrimTypes.h.inc -gen-typedef-decls PrimTypes.cpp.inc -gen-typedef-defs
  PrimOps.h.inc -gen-op-decls PrimOps.cpp.inc -gen-op-defs)
# Operations that few passes know have headers of their own, so that changing one rebuilds little.
foreach(part Attention Control Detach Effects External Quantized Random)
  ingot_tablegen(IngotPrim ingot/Dialect/Prim/${part}.td
    ${part}.h.inc -gen-op-decls ${part}.cpp.inc -gen-op-defs)
endforeach()
