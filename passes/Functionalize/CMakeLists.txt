ingot_library(IngotFunctionalize
  SOURCES FinalStates.cpp Functionalize.cpp Hazards.cpp LowerStores.cpp PrintViewOrigins.cpp
    Storages.cpp ViewMaps.cpp
  DEPENDS IngotAnalysis IngotAten)
ingot_tablegen(IngotFunctionalize ingot/Passes/Functionalize.td
  Functionalize.h.inc "-gen-pass-decls -name Functionalize")
