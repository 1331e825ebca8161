# Builds with the tools and libraries that scripts/setup installs. `pip install` comes here too, so it needs no steps
# before it. To build with your own, give CMAKE_CXX_COMPILER.
if(CMAKE_CXX_COMPILER)
  return()
endif()

execute_process(COMMAND "${CMAKE_CURRENT_LIST_DIR}/../scripts/setup" --no-build COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND bash -c [[source "$0" && printf %s "$prefix"]] "${CMAKE_CURRENT_LIST_DIR}/../scripts/environment.sh"
                OUTPUT_VARIABLE prefix COMMAND_ERROR_IS_FATAL ANY)

set(CMAKE_C_COMPILER "${prefix}/bin/gcc" CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER "${prefix}/bin/g++" CACHE FILEPATH "")
set(CMAKE_PREFIX_PATH "${prefix};${CMAKE_PREFIX_PATH}" CACHE STRING "" FORCE)
# With relative paths in its keys, the compiler cache serves every clone.
set(CMAKE_CXX_COMPILER_LAUNCHER "${prefix}/bin/ccache;base_dir=${CMAKE_CURRENT_SOURCE_DIR};hash_dir=false" CACHE STRING "")
