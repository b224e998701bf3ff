ingot_library(IngotPrim
  SOURCES Access.cpp Attention.cpp Control.cpp Convolution.cpp Detach.cpp Dialect.cpp Tensor.cpp
  Verify.cpp Effects.cpp Quantized.cpp External.cpp Mesh.cpp
  DEPENDS IngotSupport IngotSymbolic)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/PrimOps.td PrimDialect.h.inc -gen-dialect-decls
  PrimDialect.cpp.inc -gen-dialect-defs PrimEnums.h.inc -gen-enum-decls PrimEnums.cpp.inc
  -gen-enum-defs PrimAttrs.h.inc -gen-attrdef-decls PrimAttrs.cpp.inc -gen-attrdef-defs
  PrimTypes.h.inc -gen-typedef-decls PrimTypes.cpp.inc -gen-typedef-defs PrimOps.h.inc
  -gen-op-decls PrimOps.cpp.inc -gen-op-defs)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/Effects.td Effects.h.inc -gen-op-decls Effects.cpp.inc
  -gen-op-defs)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/Quantized.td Quantized.h.inc -gen-op-decls
  Quantized.cpp.inc -gen-op-defs)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/Attention.td Attention.h.inc -gen-op-decls
  Attention.cpp.inc -gen-op-defs)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/External.td External.h.inc -gen-op-decls
  External.cpp.inc -gen-op-defs)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/Detach.td Detach.h.inc -gen-op-decls Detach.cpp.inc
  -gen-op-defs)
foreach(part Control Random)
ingot_tablegen(IngotPrim ingot/Dialect/Prim/${part}.td ${part}Ops.h.inc -gen-op-decls
  ${part}Ops.cpp.inc -gen-op-defs)
endforeach()
