# The cuda target's module. Its own kernels are compiled at run time, so it needs no nvcc.
find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "The cuda target is left out: it needs the CUDA 13 toolkit and cuDNN 9")
  return()
endif()

# Each file of device code becomes a string with its name.
file(GLOB device_files CONFIGURE_DEPENDS device/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_files})
set(strings "")
foreach(file IN LISTS device_files)
  cmake_path(GET file STEM name)
  file(READ "${file}" text)
  string(APPEND strings "inline constexpr const char* ${name} = R\"device(${text})device\";\n")
endforeach()
file(CONFIGURE OUTPUT device_sources.hpp CONTENT "#pragma once\nnamespace actorflow::cuda::sources {\n@strings@}\n" @ONLY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(actorflow_cuda MODULE ${sources})
add_layer_headers(cuda)
target_include_directories(actorflow_cuda SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}" "${CUDNN_INCLUDE_DIR}")
# It only sets launches up, so it is compiled for a quick build.
target_compile_options(actorflow_cuda PRIVATE -O1)
target_link_libraries(actorflow_cuda PRIVATE actorflow cuda_headers fmt::fmt CUDA::cudart CUDA::cublasLt
                                             CUDA::nvrtc "${CUDNN_LIBRARY}")
target_link_options(actorflow_cuda PRIVATE LINKER:--no-undefined LINKER:--allow-shlib-undefined)
# The library looks for it in its own folder.
set_target_properties(actorflow_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
