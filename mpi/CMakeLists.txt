# Loaded from beside the library, by a job that runs under mpirun.
find_path(MPI_INCLUDE_DIR mpi.h REQUIRED)
find_library(MPI_LIBRARY mpi REQUIRED)

add_library(actorflow_mpi MODULE link.cpp)
target_include_directories(actorflow_mpi SYSTEM PRIVATE "${MPI_INCLUDE_DIR}")
target_link_libraries(actorflow_mpi PRIVATE engine_headers "${MPI_LIBRARY}")
set_target_properties(actorflow_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY "$<TARGET_FILE_DIR:actorflow>")
add_dependencies(actorflow_command actorflow_mpi)
