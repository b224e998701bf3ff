# Finds MLIR and defines the functions that every directory's CMakeLists.txt uses.

# The MLIR beside the compiler comes first, so that a conda environment uses its own.
file(REAL_PATH ${CMAKE_CXX_COMPILER} compiler)
cmake_path(GET compiler PARENT_PATH compiler_folder)
find_program(INGOT_TABLEGEN mlir-tblgen REQUIRED HINTS ${compiler_folder} /usr/lib/llvm-22/bin)
file(REAL_PATH ${INGOT_TABLEGEN} tablegen)
cmake_path(GET tablegen PARENT_PATH INGOT_LLVM_TOOLS)
cmake_path(GET INGOT_LLVM_TOOLS PARENT_PATH INGOT_LLVM_ROOT)

find_program(INGOT_CCACHE ccache)
if(INGOT_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${INGOT_CCACHE})
endif()

# MLIR's own CMake package links libLLVM.so. Naming the archives instead makes `ingot` one
# self-contained file that starts quickly; the linker takes only the members that are used.
file(GLOB archives ${INGOT_LLVM_ROOT}/lib/libMLIR*.a ${INGOT_LLVM_ROOT}/lib/libLLVM*.a)
list(FILTER archives EXCLUDE REGEX "Test|CAPI|TableGen|Tblgen|Fuzz")
list(JOIN archives "\n" archives)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/llvm.rsp CONTENT "${archives}\n")
add_library(IngotLLVM INTERFACE)
target_include_directories(IngotLLVM SYSTEM INTERFACE
  ${INGOT_LLVM_ROOT}/include ${PROJECT_BINARY_DIR}/include)
target_include_directories(IngotLLVM INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(IngotLLVM INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unused-parameter;-Wno-missing-field-initializers>"
  -Wno-deprecated-declarations # libstdc++ 12 trips it in std::stable_sort
  "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-Xclang -fno-pch-timestamp>" -ffunction-sections)
target_link_options(IngotLLVM INTERFACE -fuse-ld=lld -static-libstdc++ -static-libgcc
  LINKER:--gc-sections)
target_link_libraries(IngotLLVM INTERFACE
  -Wl,@${PROJECT_BINARY_DIR}/llvm.rsp -l:libz.a -l:libzstd.a m dl pthread)

# Debian has it as an archive, and conda-forge only as a shared library.
find_library(INGOT_MINIZIP NAMES libminizip.a minizip REQUIRED HINTS ${INGOT_LLVM_ROOT}/lib)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(IngotPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(IngotPrecompiled PRIVATE IngotLLVM)
target_precompile_headers(IngotPrecompiled PRIVATE ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)

# ingot_tablegen(<target> <file.td under include/> <output> "<flags>" [<output> "<flags>"]...)
# Each output lands beside the .td file's place in the build's include directory.
function(ingot_tablegen target definition)
  cmake_path(GET definition PARENT_PATH folder)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/${folder})
  while(ARGN)
    list(POP_FRONT ARGN name flags)
    separate_arguments(flags)
    set(output ${PROJECT_BINARY_DIR}/include/${folder}/${name})
    add_custom_command(OUTPUT ${output}
      COMMAND ${INGOT_TABLEGEN} ${flags} -I ${PROJECT_SOURCE_DIR}/include
        -I ${INGOT_LLVM_ROOT}/include ${PROJECT_SOURCE_DIR}/include/${definition}
        --write-if-changed -o ${output} -d ${output}.d
      DEPENDS ${PROJECT_SOURCE_DIR}/include/${definition} DEPFILE ${output}.d VERBATIM)
    list(APPEND outputs ${output})
  endwhile()
  cmake_path(GET definition STEM stem)
  add_custom_target(${target}${stem}Generated DEPENDS ${outputs})
  add_dependencies(${target} ${target}${stem}Generated)
endfunction()

# ingot_library(<name> SOURCES <file>... [DEPENDS <library>...] [NO_PRECOMPILED_HEADER])
function(ingot_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG NO_PRECOMPILED_HEADER "" "SOURCES;DEPENDS")
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC ${ARG_DEPENDS} IngotLLVM)
  if(NOT ARG_NO_PRECOMPILED_HEADER)
    target_precompile_headers(${name} REUSE_FROM IngotPrecompiled)
  endif()
endfunction()

# ingot_embed(<target> <symbol> <file>...)
# Defines `extern "C" const ingot::EmbeddedFile <symbol>[]`; see ingot/Support/Embedded.h.
function(ingot_embed target symbol)
  set(table ".section .data.rel.ro\n.balign 8\n.globl ${symbol}\n${symbol}:\n")
  set(data ".section .rodata\n")
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file FILENAME name)
    string(MAKE_C_IDENTIFIER ${name} id)
    string(APPEND table ".quad .Lname_${id}, .Lbegin_${id}, .Lend_${id}\n")
    string(APPEND data ".Lname_${id}: .asciz \"${name}\"\n"
      ".Lbegin_${id}: .incbin \"${file}\"\n.Lend_${id}: .byte 0\n")
    list(APPEND files ${file})
  endforeach()
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.S)
  file(CONFIGURE OUTPUT ${source}
    CONTENT "${table}.quad 0, 0, 0\n${data}.section .note.GNU-stack, \"\", %progbits\n")
  set_source_files_properties(${source} PROPERTIES
    OBJECT_DEPENDS "${files}" SKIP_PRECOMPILE_HEADERS ON)
  target_sources(${target} PRIVATE ${source})
endfunction()
