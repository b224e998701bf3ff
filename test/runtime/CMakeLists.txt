# Tests of the linker and the runtime, on libraries built from hand-written plans.

add_library(IngotTestKernels OBJECT Kernels.c)
set_target_properties(IngotTestKernels PROPERTIES
  C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)

ingot_library(IngotTestLibrary SOURCES TestLibrary.cpp DEPENDS IngotLink IngotPlanPasses)
add_dependencies(IngotTestLibrary IngotTestKernels)
set_source_files_properties(TestLibrary.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELS_OBJECT="$<TARGET_OBJECTS:IngotTestKernels>")

ingot_unit_test(Interface IngotTestLibrary)
ingot_unit_test(Link IngotTestLibrary)
ingot_unit_test(CudaRuntime IngotTestLibrary IngotMockDriver)
ingot_unit_test(Nccl IngotTestLibrary IngotMockDriver)
ingot_unit_test(PlanMemory IngotTestLibrary)
