ingot_library(IngotAutodiff
  SOURCES AttachGradients.cpp Differentiate.cpp ElementwiseGradients.cpp MarkDetached.cpp MinCut.cpp
    MovementGradients.cpp OperatorGradients.cpp Optimizer.cpp PackSaved.cpp Placement.cpp
    ProductGradients.cpp ReductionGradients.cpp Split.cpp Training.cpp ViewGradients.cpp
  DEPENDS IngotAnalysis IngotDecompose IngotKernel IngotLegalize IngotPlan)
ingot_tablegen(IngotAutodiff ingot/Passes/Autodiff.td
  Autodiff.h.inc "-gen-pass-decls -name Autodiff")
