ingot_library(IngotSupport
  SOURCES Cache.cpp DType.cpp Error.cpp Origin.cpp Progress.cpp Provenance.cpp Target.cpp)
