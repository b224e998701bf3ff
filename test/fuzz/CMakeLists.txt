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

# ingot_fuzzer(<name> SOURCES <file>... [DEPENDS <library>...])
# Builds bin/fuzz/<name> as the target fuzz-<name>. SOURCES, which are relative to the project's
# root, are the harness and the parser. Each is instrumented once, however many programs name it,
# and takes the place of its plain copy in DEPENDS, which supply everything else.
function(ingot_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;DEPENDS")
  add_executable(fuzz-${name})
  foreach(source IN LISTS ARG_SOURCES)
    string(MAKE_C_IDENTIFIER fuzz/${source} object)
    if(NOT TARGET ${object})
      add_library(${object} OBJECT ${PROJECT_SOURCE_DIR}/${source})
      target_compile_options(${object} PRIVATE -O1 -gline-tables-only
        -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
      target_include_directories(${object} PRIVATE ${PROJECT_SOURCE_DIR})
      target_link_libraries(${object} PRIVATE ${ARG_DEPENDS} IngotLLVM)
      # clang-tidy would read the parsers twice.
      if(NOT source MATCHES "^test/")
        set_target_properties(${object} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
      endif()
    endif()
    target_sources(fuzz-${name} PRIVATE $<TARGET_OBJECTS:${object}>)
  endforeach()
  target_link_libraries(fuzz-${name} PRIVATE IngotFuzzOptions ${ARG_DEPENDS} IngotLLVM)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer,address,undefined)
  set_target_properties(fuzz-${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/fuzz)
  add_dependencies(fuzzers fuzz-${name})
endfunction()

ingot_fuzzer(pickle SOURCES test/fuzz/Pickle.cpp lib/Archive/Pickle.cpp DEPENDS IngotSupport)

include(Files.cmake OPTIONAL)
