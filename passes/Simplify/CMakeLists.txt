ingot_library(IngotSimplify SOURCES Fold.cpp Queries.cpp Sweep.cpp DEPENDS IngotPrim)
ingot_tablegen(IngotSimplify ingot/Passes/Simplify.td Simplify.h.inc
  "-gen-pass-decls -name Simplify")
