# What `pip install` builds. A wheel lays out its environment as `cmake --install` does a prefix,
# so `ingot` is the program itself, and find_package finds the package through PATH.

cmake_minimum_required(VERSION 3.25)
project(ingot VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES NONE)
cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")

set(program "$ENV{INGOT_PROGRAM}")
if(NOT program)
  # As for tools/dev, an existing build/ keeps its configuration, and only what changed is built.
  set(build "${root}/build")
  set(program "${build}/bin/ingot")
  if(NOT EXISTS "${build}/build.ninja" AND NOT EXISTS "${build}/Makefile")
    find_program(c_compiler NAMES clang-22 clang)
    find_program(cxx_compiler NAMES clang++-22 clang++)
    if(NOT c_compiler OR NOT cxx_compiler)
      message(FATAL_ERROR "Building ingot needs clang and MLIR 22; see docs/installing.md")
    endif()
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${CMAKE_COMMAND}"
      -S "${root}" -B "${build}" -G "${CMAKE_GENERATOR}" "-DCMAKE_BUILD_TYPE=$ENV{INGOT_BUILD_TYPE}"
      "-DCMAKE_C_COMPILER=${c_compiler}" "-DCMAKE_CXX_COMPILER=${cxx_compiler}")
  endif()
  add_custom_target(compiler ALL "${CMAKE_COMMAND}" --build "${build}" --target ingot
    USES_TERMINAL VERBATIM)
endif()

find_program(strip NAMES strip llvm-strip REQUIRED)
add_custom_target(stripped ALL "${strip}" "${program}" -o "${PROJECT_BINARY_DIR}/ingot" VERBATIM)
if(TARGET compiler)
  add_dependencies(stripped compiler)
endif()

include("${root}/cmake/Install.cmake")
ingot_install("${PROJECT_BINARY_DIR}/ingot" "${SKBUILD_DATA_DIR}/" .)
