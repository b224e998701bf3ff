ingot_library(IngotTensorFile
  SOURCES Npy.cpp Npz.cpp Safetensors.cpp TensorFile.cpp
  DEPENDS IngotSupport ${INGOT_MINIZIP})
