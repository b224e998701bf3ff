find_package(nlohmann_json 3.11 REQUIRED)

ingot_library(IngotArchive
  SOURCES Archive.cpp Binding.cpp Branches.cpp Calls.cpp Container.cpp Contents.cpp DataSizes.cpp
    Description.cpp Float8.cpp Foreign.cpp Formula.cpp Globals.cpp Import.cpp Json.cpp JsonText.cpp
    Numbers.cpp Origins.cpp Pickle.cpp Problems.cpp Program.cpp Regions.cpp Supplied.cpp Values.cpp
  DEPENDS ${INGOT_MINIZIP} IngotAnalysis IngotAten IngotTensorFile)
target_link_libraries(IngotArchive PRIVATE nlohmann_json::nlohmann_json)
# Unoptimized, the parsers take ten seconds over a large model.
set_source_files_properties(Json.cpp JsonText.cpp Pickle.cpp
  PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
