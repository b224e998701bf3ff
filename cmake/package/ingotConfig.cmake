# The CMake package of ingot: `find_package(ingot)`. docs/builds.md describes its functions.

if(CMAKE_VERSION VERSION_LESS 3.21)
  set(ingot_FOUND FALSE)
  set(ingot_NOT_FOUND_MESSAGE "ingot's package needs CMake 3.21 or later")
  return()
endif()
cmake_policy(VERSION 3.21...3.25)

if(NOT TARGET ingot::ingot)
  # This file is PREFIX/share/cmake/ingot/ingotConfig.cmake, wherever PREFIX has been moved to.
  file(REAL_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.." _ingot_prefix)
  add_executable(ingot::ingot IMPORTED)
  set_target_properties(ingot::ingot PROPERTIES IMPORTED_LOCATION "${_ingot_prefix}/bin/ingot")
  add_library(ingot::headers INTERFACE IMPORTED)
  target_include_directories(ingot::headers INTERFACE "${_ingot_prefix}/include")
  unset(_ingot_prefix)
endif()

set(INGOT_TARGET "" CACHE STRING
  "What models without a TARGET are compiled for (default: this machine's GPU, else cpu)")

# Parses a function's arguments into ARG_*, and refuses those that CMake would silently drop.
macro(_ingot_parse_arguments switches values lists)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "${switches}" "${values}" "${lists}")
  if(ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "${CMAKE_CURRENT_FUNCTION}: unknown arguments: ${ARG_UNPARSED_ARGUMENTS}")
  endif()
  set(missing ${ARG_KEYWORDS_MISSING_VALUES})
  list(REMOVE_ITEM missing OPTIONS DEPENDS)
  if(missing)
    message(FATAL_ERROR "${CMAKE_CURRENT_FUNCTION}: no value for ${missing}")
  endif()
endmacro()

# CMake would split a path at a semicolon, and leave "$(" for the build tool to expand.
function(_ingot_check_path path)
  if(path MATCHES ";|\\$\\(")
    message(FATAL_ERROR "ingot: CMake cannot pass on a path that has `;` or `$(`: ${path}")
  endif()
endfunction()

# A relative path names a file that a rule of this directory makes, or else one of its sources.
function(_ingot_locate variable)
  set(path "${${variable}}")
  cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" NORMALIZE
    OUTPUT_VARIABLE made)
  get_source_file_property(is_made "${made}" GENERATED)
  if(is_made)
    set(path "${made}")
  endif()
  cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" NORMALIZE)
  _ingot_check_path("${path}")
  set(${variable} "${path}" PARENT_SCOPE)
endfunction()

# Adds the rule that compiles `library`, in `folder`, and a target called `rule` that runs it.
function(_ingot_compile rule name folder library arguments depends)
  set(beside "${folder}/${name}.h")
  if("${arguments}" MATCHES "--weights[;=]external")
    list(APPEND beside "${folder}/${name}.weights.safetensors")
  endif()
  add_custom_command(OUTPUT "${library}" ${beside}
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND ingot::ingot compile ${arguments} -o "${library}" --depfile "${library}.d"
    DEPENDS ingot::ingot ${depends}
    DEPFILE "${library}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  add_custom_target(${rule} ALL DEPENDS "${library}")
endfunction()

function(ingot_add_model name)
  _ingot_parse_arguments("STATIC" "WEIGHTS;TUNING;CUSTOM_OPS" "MODEL;TARGET;OPTIONS;DEPENDS")
  if(NOT ARG_MODEL)
    message(FATAL_ERROR "ingot_add_model: ${name} needs MODEL, and an archive after it")
  endif()

  set(arguments "")
  set(depends "")
  foreach(archive IN LISTS ARG_MODEL)
    set(entry "")
    if(archive MATCHES "^([A-Za-z_][A-Za-z0-9_]*=)(.+)$"
        AND NOT EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${archive}")
      set(entry "${CMAKE_MATCH_1}")
      set(archive "${CMAKE_MATCH_2}")
    endif()
    _ingot_locate(archive)
    list(APPEND arguments "${entry}${archive}")
    list(APPEND depends "${archive}")
  endforeach()
  foreach(option IN ITEMS tuning custom-ops)
    string(MAKE_C_IDENTIFIER "ARG_${option}" variable)
    string(TOUPPER "${variable}" variable)
    if(DEFINED ${variable})
      _ingot_locate(${variable})
      list(APPEND arguments --${option} "${${variable}}")
      list(APPEND depends "${${variable}}")
    endif()
  endforeach()
  if(NOT ARG_TARGET)
    set(ARG_TARGET ${INGOT_TARGET})
  endif()
  if(ARG_TARGET)
    list(JOIN ARG_TARGET "," targets)
    list(APPEND arguments --target "${targets}")
  endif()
  if(ARG_WEIGHTS)
    list(APPEND arguments --weights ${ARG_WEIGHTS})
  endif()
  list(APPEND arguments ${ARG_OPTIONS})
  list(APPEND depends ${ARG_DEPENDS})

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/ingot/${name}")
  if(ARG_STATIC)
    set(library "${folder}/lib${name}.a")
    add_library(${name} STATIC IMPORTED GLOBAL)
    target_link_libraries(${name} INTERFACE m ${CMAKE_DL_LIBS} -pthread)
  else()
    set(library "${folder}/lib${name}.so")
    add_library(${name} SHARED IMPORTED GLOBAL)
    set_target_properties(${name} PROPERTIES IMPORTED_SONAME "lib${name}.so")
  endif()
  _ingot_compile(${name}_model ${name} "${folder}" "${library}" "${arguments}" "${depends}")
  add_dependencies(${name} ${name}_model)
  # An imported target's include folder must exist before anything is built.
  file(MAKE_DIRECTORY "${folder}")
  get_target_property(headers ingot::headers INTERFACE_INCLUDE_DIRECTORIES)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION "${library}"
    IMPORTED_NO_SYSTEM TRUE
    INTERFACE_INCLUDE_DIRECTORIES "${folder};${headers}"
    INGOT_HEADER "${folder}/${name}.h"
    _INGOT_ARGUMENTS "${arguments}"
    _INGOT_DEPENDS "${depends}")
  if("${arguments}" MATCHES "--weights[;=]external")
    set_target_properties(${name} PROPERTIES INGOT_WEIGHTS "${folder}/${name}.weights.safetensors")
  endif()
endfunction()

# Sets `variable` to a library of `model` that can be loaded, and `rule` to the target for it.
function(_ingot_loadable model variable rule)
  get_target_property(library ${model} IMPORTED_LOCATION)
  set(maker ${model}_model)
  if(library MATCHES "\\.a$")
    cmake_path(GET library PARENT_PATH folder)
    set(library "${folder}/shared/lib${model}.so")
    set(maker ${model}_shared_model)
    if(NOT TARGET ${maker})
      get_target_property(arguments ${model} _INGOT_ARGUMENTS)
      get_target_property(depends ${model} _INGOT_DEPENDS)
      _ingot_compile(${maker} ${model} "${folder}/shared" "${library}" "${arguments}" "${depends}")
      # The two rules share whatever makes the archive, and the second finds its kernels cached.
      add_dependencies(${maker} ${model}_model)
    endif()
  endif()
  set(${variable} "${library}" PARENT_SCOPE)
  set(${rule} ${maker} PARENT_SCOPE)
endfunction()

function(ingot_add_golden_test name)
  _ingot_parse_arguments("" "MODEL;GOLDEN;ONLY" "OPTIONS")
  if(NOT ARG_MODEL)
    set(ARG_MODEL ${name})
  endif()
  if(NOT TARGET ${ARG_MODEL}_model)
    message(FATAL_ERROR "ingot_add_golden_test: ${ARG_MODEL} is no model from ingot_add_model")
  endif()
  if(NOT ARG_GOLDEN)
    set(ARG_GOLDEN "golden/${ARG_MODEL}")
  endif()
  cmake_path(ABSOLUTE_PATH ARG_GOLDEN NORMALIZE)
  _ingot_check_path("${ARG_GOLDEN}")
  set(parts structure numerics)
  if(ARG_ONLY IN_LIST parts)
    set(parts ${ARG_ONLY})
  elseif(ARG_ONLY)
    message(FATAL_ERROR "ingot_add_golden_test: ONLY takes structure or numerics, not ${ARG_ONLY}")
  endif()

  _ingot_loadable(${ARG_MODEL} library rule)
  set(updates "")
  foreach(part IN LISTS parts)
    set(check ingot::ingot check "${library}" --golden "${ARG_GOLDEN}" --only ${part}
      ${ARG_OPTIONS})
    add_test(NAME ${name}.${part} COMMAND ${check} WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
    set_tests_properties(${name}.${part} PROPERTIES LABELS "ingot;${part}")
    list(APPEND updates COMMAND ${check} --update)
  endforeach()
  get_target_property(arguments ${ARG_MODEL} _INGOT_ARGUMENTS)
  if(numerics IN_LIST parts AND NOT "${arguments}" MATCHES "--target[;=]cpu")
    # The status with which `ingot check` says that the library's GPU is not here.
    set_tests_properties(${name}.numerics PROPERTIES SKIP_RETURN_CODE 4)
  endif()

  add_custom_target(${name}_update_golden ${updates}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" VERBATIM)
  add_dependencies(${name}_update_golden ${rule})
  if(NOT TARGET update_golden)
    add_custom_target(update_golden)
  endif()
  add_dependencies(update_golden ${name}_update_golden)
endfunction()
