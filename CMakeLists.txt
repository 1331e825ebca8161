cmake_minimum_required(VERSION 3.25)
include(cmake/environment.cmake)
project(actorflow VERSION 0.2.0 LANGUAGES CXX)

option(ACTORFLOW_TESTS "Build the tests, the samples and the benchmarks" ON)
option(ACTORFLOW_CUDA "Build the cuda target, if the toolkit is found" ON)
option(ACTORFLOW_PYTHON "Build the Python package" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Fused multiply-adds are written out where they are meant, so that a compiler's choices change no bits.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage> -ffp-contract=off -fno-math-errno
                    -fno-semantic-interposition)

include(cmake/dependencies.cmake)
include(cmake/batches.cmake)
include(cmake/layers.cmake)
include(cmake/page.cmake)

add_floor(core FOLDERS . threads tensor files graph mesh options
          LIBRARIES fmt::fmt highway re2::re2 nlohmann_json::nlohmann_json OpenSSL::Crypto libzip::zip)
add_floor(ops FOLDERS ops onnx LIBRARIES DNNL::dnnl onnx)
add_floor(kernels FOLDERS kernels)
add_floor(compiler FOLDERS passes plan)
add_floor(runtime FOLDERS run cuda)
add_floor(training FOLDERS collective train place)
add_floor(observe FOLDERS page explain dump trace)
add_floor(analysis FOLDERS cluster profile tune)

add_layer_headers(engine)
add_layer(messages)
add_layer(actors engine_headers messages_headers caf fmt::fmt)
add_layer(api engine_headers actors_headers fmt::fmt)
add_layer(cli engine_headers api_headers CLI11::CLI11 fmt::fmt re2::re2 nlohmann_json::nlohmann_json)
target_link_libraries(api_objects PRIVATE indicators::indicators)
target_compile_definitions(api_objects PRIVATE ACTORFLOW_VERSION="${PROJECT_VERSION}")
# Parsing flags takes no time, but CLI11 takes long to optimise.
target_compile_definitions(cli_objects PRIVATE CLI11_COMPILE)
target_compile_options(cli_objects PRIVATE -O0)

# The library holds the command line too, so that the Python package can offer the same command.
add_library(actorflow SHARED)
add_library(actorflow::actorflow ALIAS actorflow)
target_link_libraries(actorflow PRIVATE ${engine_floors} actors_objects api_objects cli_objects
                                PUBLIC engine_headers api_headers)
target_compile_features(actorflow PUBLIC cxx_std_20)
target_link_options(actorflow PRIVATE LINKER:-Bsymbolic-functions LINKER:--as-needed)
file(CREATE_LINK "${PROJECT_SOURCE_DIR}/api" "${PROJECT_BINARY_DIR}/layers/api/actorflow" SYMBOLIC)

add_executable(actorflow_command cli/main.cpp)
set_target_properties(actorflow_command PROPERTIES OUTPUT_NAME actorflow)
target_link_libraries(actorflow_command PRIVATE actorflow cli_headers)

add_subdirectory(mpi)

if(ACTORFLOW_CUDA)
  add_subdirectory(cuda)
endif()

if(ACTORFLOW_PYTHON)
  add_subdirectory(python)
endif()

if(ACTORFLOW_TESTS)
  enable_testing()
  add_subdirectory(samples)
  add_subdirectory(tests)
endif()

include(cmake/sanitizers.cmake)
include(cmake/public.cmake)
include(cmake/install.cmake)
