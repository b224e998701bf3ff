add_subdirectory(unit)
add_subdirectory(mock)
add_subdirectory(runtime)
add_subdirectory(planted)
