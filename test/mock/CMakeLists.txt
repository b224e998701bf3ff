# Put this directory of the build on LD_LIBRARY_PATH to run GPU libraries without a GPU.
add_library(IngotMockDriver SHARED Device.cpp Graphs.cpp Kernels.cpp Memory.cpp Nccl.cpp
  Streams.cpp)
set_target_properties(IngotMockDriver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(IngotMockDriver PUBLIC . ${PROJECT_SOURCE_DIR}/runtime)
target_compile_options(IngotMockDriver PRIVATE -Wall -Wextra)
