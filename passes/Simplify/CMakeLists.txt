ingot_library(IngotSimplify
  SOURCES AlignProducts.cpp SortScatters.cpp
  AssignLayouts.cpp AttentionMasks.cpp
  ConcatInPlace.cpp Convolution.cpp EagerForms.cpp ResolveCollisions.cpp ExpandAttention.cpp
  ExpandComposites.cpp Fold.cpp LowerPrecision.cpp MergeProducts.cpp NarrowRows.cpp
  RecognizeAttention.cpp RefineAttention.cpp Sort.cpp Sweep.cpp
  DEPENDS IngotPrim IngotTargetCUDA)
ingot_tablegen(IngotSimplify ingot/Passes/Simplify.td Simplify.h.inc
  "-gen-pass-decls -name Simplify")
