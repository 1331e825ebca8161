find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${sources})
add_layer_headers(python)
target_link_libraries(_native PRIVATE actorflow cli_headers python_headers fmt::fmt Python::NumPy)

# With the Python files linked beside the module, build/python holds the whole package.
set(package "${CMAKE_CURRENT_BINARY_DIR}/actorflow")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB files CONFIGURE_DEPENDS actorflow/*.py actorflow/*.pyi actorflow/py.typed)
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK "${file}" "${package}/${name}" SYMBOLIC)
endforeach()

# Debian keeps a part of Python's headers in a folder that the environment's compiler does not search.
if(Python_INCLUDE_DIRS MATCHES "^/usr/include/")
  target_compile_options(_native PRIVATE -idirafter/usr/include)
  target_compile_options(nanobind-static PRIVATE -idirafter/usr/include)
endif()
