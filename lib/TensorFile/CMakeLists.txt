ingot_library(IngotTensorFile
  SOURCES Npy.cpp Npz.cpp Safetensors.cpp TensorFile.cpp
  DEPENDS ${INGOT_MINIZIP} IngotSupport)
