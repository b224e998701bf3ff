cmake_minimum_required(VERSION 3.25)
project(ingot VERSION 0.1.0 LANGUAGES C CXX ASM)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug, or Quick (fastest to build)" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_CXX_FLAGS_QUICK "-O0")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/Ingot.cmake)

foreach(directory IN ITEMS
    lib/Support lib/Symbolic lib/Dialect/Prim lib/Dialect/Aten lib/Dialect/Kernel lib/Dialect/Plan
    lib/Archive lib/TensorFile lib/Analysis runtime
    lib/Target/CPU lib/Target/CUDA lib/Target/Shim lib/Link
    passes/External passes/Functionalize passes/Decompose passes/Control passes/Simplify
    passes/Autodiff passes/Sharding passes/Optimize passes/Quantize passes/Legalize passes/Partition
    passes/Origins passes/Schedule passes/Plan passes lib/Driver tools/ingot tools/ingot-opt test)
  add_subdirectory(${directory})
endforeach()

include(cmake/Install.cmake)
ingot_install($<TARGET_FILE:ingot> "" python)
install(DIRECTORY runtime/python/ingot_backend-1.dist-info DESTINATION python)
