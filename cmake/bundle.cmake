# Copies the libraries that `library` needs into `folder`. Each gets a name of its own, or a
# process that has already loaded another libstdc++ or oneDNN would make do with that one.
cmake_policy(VERSION 3.25...4.3)

# Exceptions need one unwinder in a process, so libgcc_s stays the system's.
file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${library}" RESOLVED_DEPENDENCIES_VAR needed
     CONFLICTING_DEPENDENCIES_PREFIX ignored
     PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s)\\.so)")

set(renames "")
foreach(path IN LISTS needed)
  cmake_path(GET path FILENAME name)
  string(REGEX REPLACE "^lib" "libactorflow-" own_name "${name}")
  list(APPEND renames --replace-needed "${name}" "${own_name}")
  file(COPY_FILE "${path}" "${folder}/${own_name}")
  execute_process(COMMAND "${patchelf}" --set-soname "${own_name}" "${folder}/${own_name}" COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND "${patchelf}" --set-rpath "$ORIGIN" "${folder}/${own_name}" COMMAND_ERROR_IS_FATAL ANY)
endforeach()

file(GLOB installed "${folder}/*.so*")
foreach(path IN LISTS installed front)
  execute_process(COMMAND "${patchelf}" ${renames} "${path}" COMMAND_ERROR_IS_FATAL ANY)
endforeach()

# The environment's compiler adds its own folder to every search path.
cmake_path(GET front PARENT_PATH front_folder)
cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${front_folder}" OUTPUT_VARIABLE way)
execute_process(COMMAND "${patchelf}" --set-rpath "$ORIGIN/${way}" "${front}" COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${patchelf}" --set-rpath "$ORIGIN" "${folder}/libactorflow.so" COMMAND_ERROR_IS_FATAL ANY)
