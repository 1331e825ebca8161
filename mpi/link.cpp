// The only code that knows MPI. It is a module of its own, since merely loading libmpi takes long.
#include "engine/collective/link.hpp"

#include <mpi.h>

#include <stdexcept>

namespace actorflow {
namespace {

class MpiLink final : public ProcessLink {
 public:
  MpiLink() {
    int is_running = 0, level = 0;
    MPI_Initialized(&is_running);
    owns_mpi_ = is_running == 0;
    owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level) : MPI_Query_thread(&level);
    if (!owns_mpi_ && level != MPI_THREAD_MULTIPLE)
      throw std::runtime_error("a program that starts MPI itself must ask for MPI_THREAD_MULTIPLE");
    MPI_Comm_dup(MPI_COMM_WORLD, &world_);
  }

  ~MpiLink() override {
    if (owns_mpi_) MPI_Finalize();
  }

  // NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): the caller tests these requests
  Request send(std::span<const std::byte> bytes, int to, int tag) override {
    MPI_Request request = nullptr;
    MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, tag, world_, &request);
    return request;
  }

  Request receive(std::span<std::byte> bytes, int from, int tag) override {
    MPI_Request request = nullptr;
    MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, from, tag, world_, &request);
    return request;
  }
  // NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

  bool is_done(Request handle) override {
    auto* request = static_cast<MPI_Request>(handle);
    int is_done = 0;
    MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    return is_done != 0;
  }

  std::optional<Note> next_note() override {
    int has_come = 0, size = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, world_, &has_come, &status);
    if (has_come == 0) return std::nullopt;
    MPI_Get_count(&status, MPI_BYTE, &size);
    Note note{status.MPI_SOURCE, std::string(size, '\0')};
    MPI_Recv(note.bytes.data(), size, MPI_BYTE, note.from, 0, world_, MPI_STATUS_IGNORE);
    return note;
  }

 private:
  bool owns_mpi_;
  MPI_Comm world_ = nullptr;
};

}  // namespace
}  // namespace actorflow

actorflow::ProcessLink* actorflow_open_link() { return new actorflow::MpiLink; }
