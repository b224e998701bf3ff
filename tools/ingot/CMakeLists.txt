add_executable(ingot
  Bench.cpp Check.cpp Compile.cpp CompileArguments.cpp Depfile.cpp Explain.cpp
  GoldenCase.cpp GoldenFolder.cpp GoldenStructure.cpp GoldenText.cpp Help.cpp Inspect.cpp Main.cpp
  Metadata.cpp Ops.cpp Output.cpp Peaks.cpp Profile.cpp Run.cpp SampleInputs.cpp Session.cpp
  Sharding.cpp TrainingArguments.cpp Tune.cpp)
file(GLOB page CONFIGURE_DEPENDS explain/*)
ingot_embed(ingot ingotExplainFiles ${page})
target_link_libraries(ingot PRIVATE IngotDriver IngotArchive IngotAten IngotLink IngotTensorFile)
# Header-only, so that the command stays one self-contained file.
target_compile_definitions(ingot PRIVATE FMT_HEADER_ONLY INGOT_VERSION="${PROJECT_VERSION}")
target_precompile_headers(ingot PRIVATE <CLI/CLI.hpp> <nlohmann/json.hpp> <llvm/Support/Error.h>
  <llvm/Support/FormatVariadic.h> <mlir/IR/Types.h>)
