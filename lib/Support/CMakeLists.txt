ingot_library(IngotSupport
  SOURCES Cache.cpp DType.cpp Error.cpp InputFile.cpp Origin.cpp PendingFile.cpp Progress.cpp
    Provenance.cpp Scratch.cpp Target.cpp Temporary.cpp)
