find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
in_batches(sources)
# From Python 3.12 on, a wheel uses the stable ABI, and so serves all later versions.
# In a domain of its own, it shares no state with modules that run on another copy of the C++ library.
nanobind_add_module(python_module STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN actorflow ${sources})
set_target_properties(python_module PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY unbundled)
add_layer_headers(python)
target_link_libraries(python_module PRIVATE actorflow cli_headers python_headers fmt::fmt Python::NumPy)

# With the Python files linked beside the module, build/python holds the whole package.
set(package "${CMAKE_CURRENT_BINARY_DIR}/actorflow")
file(MAKE_DIRECTORY "${package}/lib")
file(GLOB files CONFIGURE_DEPENDS actorflow/*.py actorflow/*.pyi actorflow/py.typed actorflow/ort actorflow/pytorch)
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK "${file}" "${package}/${name}" SYMBOLIC)
endforeach()

# The binaries are bundled as a wheel's are, so that the package shares a process with any other in the checkout too.
function(add_bundled_copies name)
  set(copy_commands "")
  set(copies "")
  foreach(target IN LISTS ARGN)
    set(copy "${package}/$<$<NOT:$<STREQUAL:${target},python_module>>:lib/>$<TARGET_FILE_NAME:${target}>")
    # A Python that is running keeps the file that it loaded.
    list(APPEND copy_commands COMMAND cp --remove-destination "$<TARGET_FILE:${target}>" "${copy}")
    list(APPEND copies "${copy}")
  endforeach()
  set(script "${PROJECT_SOURCE_DIR}/cmake/bundle.cmake")
  add_custom_command(OUTPUT ${name}.stamp DEPENDS actorflow ${ARGN} "${script}" VERBATIM ${copy_commands}
    COMMAND "${CMAKE_COMMAND}" "-Dlibrary=$<TARGET_FILE:actorflow>" "-Dpatchelf=${PATCHELF}" "-Dnm=${CMAKE_NM}"
            "-Dbuild=${PROJECT_BINARY_DIR}" -Dlanguage=python "-Dfolder=${package}/lib" "-Dbinaries=${copies}"
            -P "${script}"
    COMMAND "${CMAKE_COMMAND}" -E touch ${name}.stamp)
  add_custom_target(${name} ALL DEPENDS ${name}.stamp)
endfunction()

add_bundled_copies(_native python_module actorflow actorflow_mpi)
if(TARGET actorflow_cuda)
  add_bundled_copies(_native_cuda actorflow_cuda)
endif()

# Debian keeps a part of Python's headers in a folder that the environment's compiler does not search.
if(Python_INCLUDE_DIRS MATCHES "^/usr/include/")
  target_compile_options(python_module PRIVATE -idirafter/usr/include)
  foreach(library nanobind-static nanobind-static-abi3)
    if(TARGET ${library})
      target_compile_options(${library} PRIVATE -idirafter/usr/include)
    endif()
  endforeach()
endif()
