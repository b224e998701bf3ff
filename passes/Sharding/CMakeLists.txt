ingot_library(IngotSharding
  SOURCES Layers.cpp Place.cpp Placement.cpp Propagation.cpp Redistribute.cpp Rules.cpp Shard.cpp
  DEPENDS IngotPrim)
ingot_tablegen(IngotSharding ingot/Passes/Sharding.td
  Sharding.h.inc "-gen-pass-decls -name Sharding")
