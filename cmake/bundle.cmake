# Puts the libraries that `library` needs into `folder`, and binds `binaries`, which are copies of our own, to them.
#
# They and their symbols get names of their own. The loader would otherwise make do with any libstdc++ or oneDNN that
# the process already has, and would mix the symbols of PyTorch's protobuf with those of ours.
#
# Also takes the users' `language`, cpp or python, the tools `patchelf` and `nm`, and the `build` folder.
cmake_policy(VERSION 3.25...4.3)

set(cache "${build}/bundle/${language}")

function(patch)
  execute_process(COMMAND "${patchelf}" ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(own_name path result)
  cmake_path(GET path FILENAME name)
  string(REGEX REPLACE "^lib" "libactorflow-" name "${name}")
  set(${result} "${name}" PARENT_SCOPE)
endfunction()

function(defined_symbols result)
  execute_process(COMMAND "${nm}" --dynamic --defined-only ${ARGN} OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
  # A symbol of type A is the name of a version.
  string(REGEX MATCHALL " [B-Za-z] [^@\n]+" symbols "${table}")
  list(TRANSFORM symbols REPLACE "^ . " "")
  set(${result} "${symbols}" PARENT_SCOPE)
endfunction()

# A C++ program shares exceptions and `operator new` with us, so for it the C++ library's symbols stay as they are. Python
# loads each module in a scope of its own, where two such libraries would share some of their locales' state, and crash.
function(write_symbol_map)
  defined_symbols(symbols ${needed})
  if(language STREQUAL "cpp")
    list(FILTER needed INCLUDE REGEX "/libstdc\\+\\+[^/]*$")
    defined_symbols(shared ${needed})
    list(REMOVE_ITEM symbols ${shared})
  endif()
  list(REMOVE_DUPLICATES symbols)
  # Debuggers and profilers still demangle a name with such a suffix.
  list(TRANSFORM symbols REPLACE ".+" "\\0 \\0.actorflow\n")
  file(WRITE "${cache}/symbols.txt" ${symbols})
endfunction()

function(bind binary)
  set(renames "")
  foreach(path IN LISTS needed)
    cmake_path(GET path FILENAME name)
    own_name("${path}" own)
    list(APPEND renames --replace-needed "${name}" "${own}")
  endforeach()
  patch(--rename-dynamic-symbols "${cache}/symbols.txt" "${binary}")
  patch(${renames} "${binary}")
endfunction()

function(fill_cache)
  set(versions "")
  foreach(path IN LISTS needed CMAKE_CURRENT_FUNCTION_LIST_FILE)
    file(TIMESTAMP "${path}" time UTC)
    list(APPEND versions "${path} ${time}")
  endforeach()
  string(SHA1 stamp "${versions}")
  if(EXISTS "${cache}/${stamp}")
    return()
  endif()

  file(REMOVE_RECURSE "${cache}")
  write_symbol_map()
  foreach(path IN LISTS needed)
    own_name("${path}" own)
    file(COPY_FILE "${path}" "${cache}/${own}")
    bind("${cache}/${own}")
    patch(--set-soname "${own}" "${cache}/${own}")
    patch(--set-rpath "$ORIGIN" "${cache}/${own}")
  endforeach()
  file(TOUCH "${cache}/${stamp}")
endfunction()

# Exceptions need one unwinder in a process, so libgcc_s stays the system's.
file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${library}" RESOLVED_DEPENDENCIES_VAR needed
     CONFLICTING_DEPENDENCIES_PREFIX ignored
     PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s)\\.so)")

file(LOCK "${cache}.lock" GUARD FILE)
fill_cache()
file(GLOB carried "${cache}/lib*")
file(COPY ${carried} DESTINATION "${folder}")

foreach(binary IN LISTS binaries)
  bind("${binary}")
  # The environment's compiler adds its own folder to every search path. Only a module needs it, for MPI or CUDA.
  if(NOT binary MATCHES "/libactorflow_[^/]*$")
    cmake_path(GET binary PARENT_PATH parent)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${parent}" OUTPUT_VARIABLE way)
    patch(--set-rpath "$ORIGIN/${way}" "${binary}")
  endif()
endforeach()
