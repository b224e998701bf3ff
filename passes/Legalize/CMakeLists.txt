ingot_library(IngotLegalize
  SOURCES Attention.cpp Convolution.cpp EagerForms.cpp ExpandComposites.cpp ResolveCollisions.cpp
    Sort.cpp
  DEPENDS IngotOptimize IngotTargetCUDA)
ingot_tablegen(IngotLegalize ingot/Passes/Legalize.td Legalize.h.inc
  "-gen-pass-decls -name Legalize")
