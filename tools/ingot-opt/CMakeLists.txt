add_executable(ingot-opt ingot-opt.cpp)
target_link_libraries(ingot-opt PRIVATE IngotPipeline IngotTargetCPU)
target_precompile_headers(ingot-opt REUSE_FROM IngotPrecompiled)
