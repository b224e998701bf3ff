ingot_library(IngotExternal SOURCES Collectives.cpp Declared.cpp DEPENDS IngotAten)
ingot_tablegen(IngotExternal ingot/Passes/External.td
  External.h.inc "-gen-pass-decls -name External")
