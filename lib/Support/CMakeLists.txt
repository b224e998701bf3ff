ingot_library(IngotSupport SOURCES DType.cpp Error.cpp Origin.cpp Target.cpp)
