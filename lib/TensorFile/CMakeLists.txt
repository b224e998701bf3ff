ingot_library(IngotTensorFile
  SOURCES Elements.cpp Npy.cpp Npz.cpp Safetensors.cpp TensorFile.cpp
  DEPENDS ${INGOT_MINIZIP} IngotRuntime IngotSupport)
