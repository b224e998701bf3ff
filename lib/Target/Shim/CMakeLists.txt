ingot_library(IngotShim
  SOURCES Body.cpp External.cpp Mesh.cpp Header.cpp Library.cpp Metadata.cpp Shim.cpp Sizes.cpp
  Sources.cpp Stages.cpp Text.cpp Workspace.cpp
  DEPENDS IngotPlan)
target_sources(IngotShim PRIVATE Launches.cpp)
set_source_files_properties(Library.cpp PROPERTIES COMPILE_DEFINITIONS
  INGOT_VERSION="${PROJECT_VERSION}")
