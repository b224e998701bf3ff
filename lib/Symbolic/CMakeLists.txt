ingot_library(IngotSymbolic
  SOURCES Bounds.cpp Budget.cpp Division.cpp Expr.cpp Text.cpp NO_PRECOMPILED_HEADER)
# Most of a compile's time goes here, so even the quick build optimizes it.
target_compile_options(IngotSymbolic PRIVATE $<$<CONFIG:Quick>:-O2>)
