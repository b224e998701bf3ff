add_subdirectory(unit)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/mock/CMakeLists.txt)
  add_subdirectory(mock)
endif()
