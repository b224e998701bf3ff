ingot_library(IngotPartition
  SOURCES FusePrologues.cpp Grouping.cpp HoistConstants.cpp Naming.cpp Partition.cpp Siblings.cpp
    Storage.cpp UpdateInPlace.cpp
  DEPENDS IngotKernel IngotTargetCUDA)
ingot_tablegen(IngotPartition ingot/Passes/Partition.td
  Partition.h.inc "-gen-pass-decls -name Partition")
