ingot_library(IngotDecompose
  SOURCES Call.cpp Decompose.cpp Formulas.cpp Lowering.cpp Windows.cpp
    Activation.cpp Arithmetic.cpp Attention.cpp Comparison.cpp Convolution.cpp Creation.cpp
    Gradient.cpp Indexing.cpp Loss.cpp Movement.cpp Normalization.cpp Pooling.cpp Product.cpp
    Internal.cpp Random.cpp Selection.cpp
    Recurrent.cpp Reduction.cpp Resampling.cpp Solver.cpp Sorting.cpp Special.cpp
  DEPENDS IngotAten IngotSimplify)
ingot_tablegen(IngotDecompose ingot/Passes/Decompose.td
  Decompose.h.inc "-gen-pass-decls -name Decompose")
