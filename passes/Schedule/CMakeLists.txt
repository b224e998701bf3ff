ingot_library(IngotSchedule
  SOURCES Arithmetic.cpp Contractions.cpp Evaluator.cpp Loops.cpp Parallel.cpp Philox.cpp
    Schedule.cpp SortedScatter.cpp
  DEPENDS IngotKernel IngotTargetCUDA)
ingot_tablegen(IngotSchedule ingot/Passes/Schedule.td Schedule.h.inc
  "-gen-pass-decls -name Schedule")
