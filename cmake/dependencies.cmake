find_package(CLI11 CONFIG REQUIRED)
find_package(dnnl 3.13 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(re2 CONFIG REQUIRED)

# The C interface includes it, so it is installed too.
find_file(DLPACK_HEADER dlpack/dlpack.h REQUIRED)

# For bundle.cmake, which needs patchelf 0.18 or later.
find_program(PATCHELF patchelf)

add_library(onnx INTERFACE IMPORTED)
target_link_libraries(onnx INTERFACE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)

# Each instruction set is one more compilation of every vector kernel, so keep those that differ in speed:
# AVX-512, AVX2 and the baseline. The kernels size their tiles at compile time, which rules out SVE.
add_library(highway INTERFACE IMPORTED)
target_link_libraries(highway INTERFACE hwy::hwy)
target_compile_definitions(highway INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")

# CAF 0.17 ships no CMake package.
find_path(CAF_INCLUDE_DIR caf/all.hpp REQUIRED)
find_library(CAF_CORE_LIBRARY caf_core REQUIRED)
add_library(caf SHARED IMPORTED)
set_target_properties(caf PROPERTIES IMPORTED_LOCATION "${CAF_CORE_LIBRARY}"
                                     INTERFACE_INCLUDE_DIRECTORIES "${CAF_INCLUDE_DIR}")
