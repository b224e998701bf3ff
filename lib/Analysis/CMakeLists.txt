ingot_library(IngotAnalysis SOURCES ViewOrigins.cpp DEPENDS IngotAten)
