# `ingot-planted` is the compiler with a few sources replaced by copies that have a bug. Each is
# switched on by INGOT_PLANTED_BUG=NAME. The tests use it to show that the generator finds them.

add_executable(ingot-planted $<TARGET_OBJECTS:ingot>)
target_link_libraries(ingot-planted PRIVATE $<TARGET_PROPERTY:ingot,LINK_LIBRARIES>)
add_dependencies(ingot-planted ingot)

# plant(<name> <source> <right expression> <wrong expression>)
# The copy defines all of its original's symbols, so the linker leaves that in its archive.
function(plant name source right wrong)
  set(source ${PROJECT_SOURCE_DIR}/${source})
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/Plant.cmake)
  add_custom_command(OUTPUT ${copy}
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DSOURCE=${source} -DCOPY=${copy} -DRIGHT=${right}
      -DWRONG=${wrong} -P ${script}
    DEPENDS ${source} ${script} VERBATIM)
  target_sources(ingot-planted PRIVATE ${copy})
  cmake_path(GET source PARENT_PATH folder)
  set_source_files_properties(${copy} PROPERTIES INCLUDE_DIRECTORIES ${folder})
endfunction()

# A view that has been read does not see a later write to its storage.
plant(stale-view passes/Functionalize/Storages.cpp "at->version != node.root->version" "false")
# A reduction leaves out the elements after its last whole vector.
plant(lost-tail passes/Schedule/Parallel.cpp "overTail(parts[0], step)" "parts[0]")
# A negative integer widens, or becomes a float, as if it had no sign.
plant(unsigned-cast passes/Schedule/Arithmetic.cpp "isUnsigned(from)" "true")

target_precompile_headers(ingot-planted REUSE_FROM IngotPrecompiled)
