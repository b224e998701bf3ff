add_library(IngotTestMain OBJECT Main.cpp)

# ingot_unit_test(<Name> <library>...) builds <Name>Test.cpp into bin/unit/<Name>Test.
function(ingot_unit_test name)
  add_executable(${name}Test ${name}Test.cpp)
  target_link_libraries(${name}Test PRIVATE IngotTestMain ${ARGN})
  set_target_properties(${name}Test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/unit)
endfunction()

ingot_unit_test(Symbolic IngotSymbolic)
ingot_unit_test(Decompose IngotDecompose)
ingot_unit_test(Formula IngotArchive)
ingot_unit_test(Schema IngotAten)
ingot_unit_test(CpuGemm IngotRuntime)
ingot_unit_test(CpuPool IngotRuntime)
ingot_unit_test(CpuTarget IngotTargetCPU)
ingot_unit_test(CudaAttention IngotTargetCUDA)
ingot_unit_test(CudaGemm IngotTargetCUDA)
