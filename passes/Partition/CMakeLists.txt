ingot_library(IngotPartition
  SOURCES Grouping.cpp HoistConstants.cpp Naming.cpp Partition.cpp Storage.cpp
  DEPENDS IngotKernel)
ingot_tablegen(IngotPartition ingot/Passes/Partition.td
  Partition.h.inc "-gen-pass-decls -name Partition")
