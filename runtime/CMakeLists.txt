# The archive that lib/Link embeds and links into every compiled model.

# It ships inside users' libraries, so it is built one way whatever ingot's own build type is.
set(CMAKE_C_FLAGS "")
string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
set(CMAKE_C_FLAGS_${build_type} "")

file(GLOB sources CONFIGURE_DEPENDS core/*.c cpu/*.c cuda/*.c lazy/*.c mesh/*.c)
add_library(IngotRuntime STATIC ${sources})
set_target_properties(IngotRuntime PROPERTIES
  C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON
  INTERPROCEDURAL_OPTIMIZATION OFF ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(IngotRuntime PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_options(IngotRuntime PRIVATE -O2 -ffp-contract=off -Wall -Wextra)
