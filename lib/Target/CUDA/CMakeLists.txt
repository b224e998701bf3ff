file(GLOB sources CONFIGURE_DEPENDS *.cpp)
file(GLOB headers CONFIGURE_DEPENDS kernels/*.cuh)
ingot_library(IngotTargetCUDA SOURCES ${sources} DEPENDS IngotKernel)
ingot_embed(IngotTargetCUDA ingotCudaHeaders ${headers})
