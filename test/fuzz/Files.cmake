# The fuzzers of the files that ingot reads beside an archive.

set(tensor_file lib/TensorFile/TensorFile.cpp)
set(json_file lib/Driver/JsonFile.cpp lib/Driver/TextFile.cpp)

ingot_fuzzer(safetensors DEPENDS IngotTensorFile
  SOURCES test/fuzz/Safetensors.cpp runtime/core/json.c runtime/core/safetensors.c
    lib/TensorFile/Safetensors.cpp ${tensor_file})
ingot_fuzzer(npy DEPENDS IngotTensorFile
  SOURCES test/fuzz/Npy.cpp lib/TensorFile/Npy.cpp lib/TensorFile/Npz.cpp ${tensor_file})
ingot_fuzzer(plan DEPENDS IngotSharding
  SOURCES test/fuzz/Plan.cpp lib/Driver/ShardPlan.cpp ${json_file})
ingot_fuzzer(tuning DEPENDS IngotSupport
  SOURCES test/fuzz/Tuning.cpp lib/Driver/TuningFile.cpp ${json_file})
ingot_fuzzer(golden DEPENDS IngotTensorFile
  SOURCES test/fuzz/Golden.cpp tools/ingot/GoldenCase.cpp tools/ingot/GoldenText.cpp
    lib/TensorFile/Elements.cpp lib/Driver/TextFile.cpp)
