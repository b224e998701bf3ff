# libFuzzer programs for the project's parsers, under ASan and UBSan. See docs/fuzzing.md.

include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS -fsanitize=fuzzer,address,undefined)
check_cxx_source_compiles("extern \"C\" int LLVMFuzzerTestOneInput() { return 0; }"
  INGOT_HAS_LIBFUZZER)
if(NOT INGOT_HAS_LIBFUZZER)
  return()
endif()

add_custom_target(fuzzers)
add_library(IngotFuzzOptions OBJECT Options.cpp)

function(instrument object)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;DEPENDS")
  list(TRANSFORM ARG_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_library(${object} OBJECT ${ARG_SOURCES})
  target_compile_options(${object} PRIVATE -O1 -gline-tables-only
    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  target_include_directories(${object} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${object} PRIVATE ${ARG_DEPENDS} IngotLLVM)
  # clang-tidy would read the parsers twice.
  if(NOT object MATCHES "^fuzz_test")
    set_target_properties(${object} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
endfunction()

# ingot_fuzzer(<name> SOURCES <file>... [AS_ONE <file>...] [DEPENDS <library>...])
# Builds bin/fuzz/<name> as the target fuzz-<name>. SOURCES, which are relative to the project's
# root, are the harness and the parser. Each is instrumented once, however many programs name it,
# and takes the place of its plain copy in DEPENDS, which supply everything else. AS_ONE is for
# sources that include MLIR: they are compiled as one unit, in a fraction of the time.
function(ingot_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;AS_ONE;DEPENDS")
  add_executable(fuzz-${name})
  foreach(source IN LISTS ARG_SOURCES)
    string(MAKE_C_IDENTIFIER fuzz/${source} object)
    if(NOT TARGET ${object})
      instrument(${object} SOURCES ${source} DEPENDS ${ARG_DEPENDS})
    endif()
    target_sources(fuzz-${name} PRIVATE $<TARGET_OBJECTS:${object}>)
  endforeach()
  if(ARG_AS_ONE)
    instrument(fuzz_unit_${name} SOURCES ${ARG_AS_ONE} DEPENDS ${ARG_DEPENDS})
    set_target_properties(fuzz_unit_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    target_sources(fuzz-${name} PRIVATE $<TARGET_OBJECTS:fuzz_unit_${name}>)
  endif()
  target_link_libraries(fuzz-${name} PRIVATE IngotFuzzOptions ${ARG_DEPENDS} IngotLLVM)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer,address,undefined)
  set_target_properties(fuzz-${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/fuzz)
  add_dependencies(fuzzers fuzz-${name})
endfunction()

set(formulas lib/Archive/Formula.cpp
  lib/Symbolic/Bounds.cpp lib/Symbolic/Budget.cpp lib/Symbolic/Division.cpp lib/Symbolic/Expr.cpp)
set(weights lib/Archive/Archive.cpp lib/Archive/Contents.cpp lib/Archive/JsonText.cpp)
set(importer Binding Branches Calls DataSizes Description Float8 Globals Import Numbers Origins
  Problems Regions Values)
list(TRANSFORM importer REPLACE ".+" "lib/Archive/\\0.cpp")

add_library(IngotGraphMutator OBJECT GraphMutator.cpp)
target_compile_options(IngotGraphMutator PRIVATE -O2)
target_link_libraries(IngotGraphMutator PRIVATE IngotLLVM)

ingot_fuzzer(pickle SOURCES test/fuzz/Pickle.cpp lib/Archive/Pickle.cpp DEPENDS IngotSupport)
ingot_fuzzer(size SOURCES test/fuzz/Size.cpp ${formulas} lib/Symbolic/Text.cpp)
ingot_fuzzer(guard
  SOURCES test/fuzz/Guard.cpp lib/Archive/Program.cpp ${formulas} DEPENDS IngotArchive)
ingot_fuzzer(archive
  SOURCES test/fuzz/Archive.cpp lib/Archive/Container.cpp lib/Archive/Foreign.cpp
    lib/Archive/Pickle.cpp ${weights}
  DEPENDS IngotArchive)
ingot_fuzzer(graph
  SOURCES test/fuzz/Graph.cpp lib/Archive/Program.cpp ${formulas} ${weights} AS_ONE ${importer}
  DEPENDS IngotGraphMutator IngotArchive)

include(Files.cmake OPTIONAL)
