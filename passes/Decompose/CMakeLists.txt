ingot_library(IngotDecompose
  SOURCES Activation.cpp Arithmetic.cpp Attention.cpp Call.cpp Comparison.cpp Convolution.cpp
    Creation.cpp Decompose.cpp Formulas.cpp Gradient.cpp Indexing.cpp Internal.cpp Loss.cpp
    Lowering.cpp Movement.cpp Normalization.cpp Pooling.cpp Product.cpp Random.cpp Recurrent.cpp
    Reduction.cpp Resampling.cpp Selection.cpp Solver.cpp Sorting.cpp Special.cpp Windows.cpp
  DEPENDS IngotAten IngotLegalize)
ingot_tablegen(IngotDecompose ingot/Passes/Decompose.td
  Decompose.h.inc "-gen-pass-decls -name Decompose")
