ingot_library(IngotSimplify
  SOURCES AlignProducts.cpp AssignLayouts.cpp AttentionMasks.cpp ConcatInPlace.cpp Convolution.cpp
    EagerForms.cpp ExpandAttention.cpp ExpandComposites.cpp Fold.cpp LowerPrecision.cpp
    MergeProducts.cpp NarrowRows.cpp RecognizeAttention.cpp RefineAttention.cpp
    ResolveCollisions.cpp Sort.cpp SortScatters.cpp Sweep.cpp
  DEPENDS IngotPrim IngotTargetCUDA)
ingot_tablegen(IngotSimplify ingot/Passes/Simplify.td Simplify.h.inc
  "-gen-pass-decls -name Simplify")
