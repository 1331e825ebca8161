# Everything but CAF, which comes from the distribution (see scripts/setup).
name: actorflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx 14.*
  - cmake
  - ninja
  - ccache
  - patchelf
  # Libraries
  - onednn 3.13.* threadpool*
  - libhwy
  - libonnx 1.22.*
  - libprotobuf
  - nlohmann_json
  - fmt
  - cli11
  - re2
  - openssl
  - libzip
  - xxhash
  - indicators
  - dlpack
  - openmpi 5.*
  - catch2 3.*
  # Python package and its tests
  - python 3.11.*
  - nanobind
  - scikit-build-core
  - numpy
  - ml_dtypes
  - onnx 1.22.*
  - pytest
  # Linters
  - clang-tools 22.*
  - clang-22
  - ruff
  - mypy
