# What an installation holds. The root project and the wheel's both include this.

include(CMakePackageConfigHelpers)

# ingot_install(<the ingot program> <folder for all but Python, ending in "/" unless empty>
#               <folder for the Python package>)
function(ingot_install program prefix python)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  install(PROGRAMS "${program}" DESTINATION "${prefix}bin" RENAME ingot)
  install(DIRECTORY "${root}/include/ingot/" DESTINATION "${prefix}include/ingot"
    FILES_MATCHING REGEX "/include/ingot/[a-z_]+\\.h$" REGEX "/include/ingot/[A-Z]" EXCLUDE)
  install(DIRECTORY "${root}/runtime/python/ingot" DESTINATION "${python}"
    PATTERN __pycache__ EXCLUDE)

  set(made "${CMAKE_CURRENT_BINARY_DIR}/package")
  # The functions only ever gain arguments, so any later version will do.
  write_basic_package_version_file("${made}/ingotConfigVersion.cmake"
    VERSION ${PROJECT_VERSION} COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
  install(FILES "${root}/cmake/package/ingotConfig.cmake" "${made}/ingotConfigVersion.cmake"
    DESTINATION "${prefix}share/cmake/ingot")

  # These ask the program, so that they need not be made by running it now.
  foreach(row IN ITEMS
      "bash-completion/completions/ingot|eval \"$(ingot completion bash)\""
      "zsh/site-functions/_ingot|#compdef ingot\neval \"$(ingot completion zsh)\" && _ingot"
      "fish/vendor_completions.d/ingot.fish|command ingot completion fish | source")
    string(REGEX MATCH "^([^|]*)/([^|/]*)\\|(.*)$" row "${row}")
    file(GENERATE OUTPUT "${made}/${CMAKE_MATCH_2}" CONTENT "${CMAKE_MATCH_3}\n")
    install(FILES "${made}/${CMAKE_MATCH_2}" DESTINATION "${prefix}share/${CMAKE_MATCH_1}")
  endforeach()
endfunction()
