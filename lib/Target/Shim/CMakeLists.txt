ingot_library(IngotShim
  SOURCES Body.cpp External.cpp Header.cpp Launches.cpp Library.cpp Mesh.cpp Metadata.cpp Shim.cpp
    Sizes.cpp Sources.cpp Stages.cpp Text.cpp Workspace.cpp
  DEPENDS IngotPlan)
set_source_files_properties(Library.cpp PROPERTIES COMPILE_DEFINITIONS
  INGOT_VERSION="${PROJECT_VERSION}")
