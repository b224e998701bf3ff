# Uses every function, argument, target and property of the CMake package.

cmake_minimum_required(VERSION 3.21)
project(client C)
find_package(ingot 0.1 REQUIRED)

ingot_add_model(model MODEL forward=../model.pt2 pick=../pick.pt2 TARGET cpu STATIC)
add_executable(client client.c)
target_link_libraries(client PRIVATE model ingot::headers)

add_custom_target(first COMMAND ingot::ingot --version)
ingot_add_model(custom MODEL ../custom/model.pt2 CUSTOM_OPS ../custom/ops.json WEIGHTS external
  DEPENDS first)
ingot_add_model(tuned MODEL ../tuned.pt2 TARGET sm_80 sm_90a TUNING ../tuning.json
  OPTIONS --kernels lazy)
add_custom_target(properties ALL COMMAND ${CMAKE_COMMAND} -E sha256sum
  $<TARGET_PROPERTY:custom,INGOT_HEADER> $<TARGET_PROPERTY:custom,INGOT_WEIGHTS>)
add_dependencies(properties custom_model)

enable_testing()
ingot_add_golden_test(stored MODEL model GOLDEN ../golden ONLY numerics OPTIONS --threads 1)
foreach(target IN ITEMS stored_update_golden update_golden)
  if(NOT TARGET ${target})
    message(FATAL_ERROR "There is no target ${target}")
  endif()
endforeach()
