# What building ingot needs, from conda-forge, for a Linux that is not Debian 12:
#
#   micromamba create -y -f cmake/environment.yml
#   micromamba run -n ingot pip install .
name: ingot
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang 22.*
  - clangxx 22.*
  - cli11
  - cmake >=3.25
  - cuda-nvrtc 13.0.*
  - lld 22.*
  - llvmdev 22.*
  - minizip >=4
  - mlir 22.*
  - ninja
  - nlohmann_json >=3.11
  - numpy
  - pip
  - python >=3.11
  - spdlog
  - zlib
  - zstd-static
