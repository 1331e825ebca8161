# scripts/sanitize uses this. Code that is left alone compiles as it usually does, and so comes from the cache.
set(ACTORFLOW_SANITIZE "" CACHE STRING "address, which checks undefined behaviour too, or thread")
if(ACTORFLOW_SANITIZE STREQUAL "address")
  # Checks of `this` and of dynamic types double the build's time, and AddressSanitizer finds the same faults.
  set(flags -fsanitize=address,undefined -fno-sanitize=null,vptr -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
elseif(ACTORFLOW_SANITIZE STREQUAL "thread")
  set(flags -fsanitize=thread -Wno-tsan)
  units_of(threaded_tests tests/actors/*.cpp tests/harness/*.cpp)
  set_source_files_properties(${threaded_tests} DIRECTORY tests PROPERTIES COMPILE_OPTIONS "${flags}")
  # It adds a member to protobuf's messages, which ONNX's library was built without.
  units_of(with_protobuf engine/onnx/*.cpp)
  set_source_files_properties(${with_protobuf} PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
elseif(ACTORFLOW_SANITIZE)
  message(FATAL_ERROR "ACTORFLOW_SANITIZE is address or thread, not ${ACTORFLOW_SANITIZE}")
else()
  return()
endif()

foreach(target ${engine_floors} actors_objects api_objects)
  target_compile_options(${target} PRIVATE ${flags} -O0 -g1)
endforeach()
target_link_options(actorflow PUBLIC ${flags})
