# Every file under ops/ is one family of the operator table.
file(GLOB families CONFIGURE_DEPENDS ops/*.def)
set(rows "")
foreach(file IN LISTS families)
  cmake_path(GET file STEM family)
  string(APPEND rows "FAMILY(${family})\n#include \"ops/${family}.def\"\n")
endforeach()
file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/Rows.inc CONTENT "${rows}")

ingot_library(IngotAten
  SOURCES Argument.cpp Aten.cpp CallOp.cpp Contracts.cpp OperatorTable.cpp Schema.cpp
  DEPENDS IngotPrim)
target_include_directories(IngotAten PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
ingot_tablegen(IngotAten ingot/Dialect/Aten/Aten.td
  AtenDialect.h.inc "-gen-dialect-decls -dialect=aten"
  AtenDialect.cpp.inc "-gen-dialect-defs -dialect=aten"
  AtenAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=aten"
  AtenAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=aten"
  AtenTypes.h.inc "-gen-typedef-decls -typedefs-dialect=aten"
  AtenTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=aten"
  AtenOps.h.inc -gen-op-decls
  AtenOps.cpp.inc -gen-op-defs)
