ingot_library(IngotOptimize
  SOURCES AlignProducts.cpp AssignLayouts.cpp AttentionMasks.cpp ConcatInPlace.cpp MergeProducts.cpp
    NarrowRows.cpp RecognizeAttention.cpp RefineAttention.cpp SortScatters.cpp
  DEPENDS IngotSimplify)
ingot_tablegen(IngotOptimize ingot/Passes/Optimize.td Optimize.h.inc
  "-gen-pass-decls -name Optimize")
