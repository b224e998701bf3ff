ingot_library(IngotLink
  SOURCES Compiler.cpp Link.cpp Metadata.cpp Payload.cpp SharedLibrary.cpp StaticLibrary.cpp
    Tools.cpp UserCode.cpp WeightsFile.cpp
  DEPENDS IngotShim)

set(runtime ${PROJECT_SOURCE_DIR}/runtime)
ingot_embed(IngotLink ingotRuntimeFiles ${PROJECT_BINARY_DIR}/runtime/libIngotRuntime.a
  ${PROJECT_SOURCE_DIR}/include/ingot/ingot.h ${PROJECT_SOURCE_DIR}/include/ingot/op.h
  ${runtime}/core/shim.h ${runtime}/core/stages.h ${runtime}/core/host.h ${runtime}/core/note.h
  ${runtime}/core/sources.h ${runtime}/core/mesh.h ${runtime}/cpu/cpu.h ${runtime}/cuda/launch.h
  ${runtime}/cuda/driver.h)
add_dependencies(IngotLink IngotRuntime)
