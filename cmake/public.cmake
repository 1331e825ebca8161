# What an installed library shows of itself: which headers go with it, and which symbols it exports.

# The project's headers among some files, and all that those files include.
function(included_headers result)
  set(pending ${ARGN})
  set(found "")
  while(pending)
    list(POP_BACK pending file)
    if(NOT file IN_LIST found)
      list(APPEND found ${file})
      file(STRINGS "${PROJECT_SOURCE_DIR}/${file}" lines REGEX "^#include \"(api|cli|engine)/")
      list(TRANSFORM lines REPLACE "^#include \"([^\"]+)\".*" "\\1")
      list(APPEND pending ${lines})
    endif()
  endwhile()
  list(FILTER found INCLUDE REGEX "^(api|cli|engine)/.*\\.hpp$")
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# After the first come those that docs/extending.md names for a program's own operators.
included_headers(public_headers api/actorflow.hpp engine/ops/backward.hpp engine/ops/derivatives.hpp engine/ops/elementwise.hpp
                 engine/ops/placing.hpp engine/tensor/convert.hpp engine/threads/parallel.hpp)

# Tests call everything. Without them, the library exports only the classes and functions that are named in the public
# headers, or in those that the command and the modules use.
if(NOT ACTORFLOW_TESTS)
  file(GLOB_RECURSE callers RELATIVE "${PROJECT_SOURCE_DIR}" cli/main.cpp cuda/*.?pp mpi/*.?pp python/*.?pp)
  included_headers(headers ${public_headers} ${callers})
  set(names "")
  foreach(header IN LISTS headers)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(READ "${PROJECT_SOURCE_DIR}/${header}" text)
    string(REGEX MATCHALL "(class|struct|namespace) [A-Za-z0-9_:]+|\n[A-Za-z[][^\n(]*[ *&][a-z_0-9]+\\(" declared "${text}")
    list(TRANSFORM declared REPLACE "^.*[ *&:]([A-Za-z0-9_]+)\\(?$" "\\1")
    list(APPEND names ${declared})
  endforeach()
  list(REMOVE_DUPLICATES names)

  # In their mangled form, which covers members, template instances, virtual tables and type information alike. First come
  # the C functions, the operators, and the statics of inline functions.
  set(patterns "actorflow_*; _ZN9actorflow[a-z]*; _ZZN9actorflow*; _ZGVZN9actorflow*;\n")
  foreach(name IN LISTS names)
    string(LENGTH ${name} length)
    string(APPEND patterns "_ZN9actorflow${length}${name}*; _ZNK9actorflow${length}${name}*; _ZT[ISV]N9actorflow${length}${name}*;\n")
  endforeach()
  file(CONFIGURE OUTPUT exports.map CONTENT "{\nglobal:\n@patterns@local: *;\n};\n" @ONLY)
  target_link_options(actorflow PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
  set_property(TARGET actorflow APPEND PROPERTY LINK_DEPENDS "${PROJECT_BINARY_DIR}/exports.map")
endif()
