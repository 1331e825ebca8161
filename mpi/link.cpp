// The only code that knows MPI. It is a module of its own, since merely loading libmpi takes long.
#include "engine/collective/link.hpp"

#include <mpi.h>

#include <atomic>
#include <stdexcept>
#include <utility>

namespace actorflow {
namespace {

std::atomic<bool> is_finalizing = false;

int on_finalize(MPI_Comm /*self*/, int /*key*/, void* before_finalize, void* /*state*/) {
  is_finalizing = true;
  reinterpret_cast<void (*)()>(before_finalize)();
  return MPI_SUCCESS;
}

// Under a launcher that it cannot talk to, MPI makes each process a job of its own.
void check_place(int rank, int size) {
  int own_rank = 0, own_size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &own_size);
  const auto place = [](int index, int count) {
    return std::to_string(index) + " of " + std::to_string(count);
  };
  if (own_rank != rank || own_size != size)
    throw std::runtime_error("the launcher started rank " + place(rank, size) +
                             ", but to Open MPI it is rank " + place(own_rank, own_size));
}

class MpiLink final : public ProcessLink {
 public:
  MpiLink(int rank, int size, void (*before_finalize)()) {
    int is_running = 0, is_over = 0, level = 0;
    MPI_Initialized(&is_running);
    MPI_Finalized(&is_over);
    if (is_over != 0) throw std::runtime_error("MPI has been finalised");
    owns_mpi_ = is_running == 0;
    // The program may make calls of its own, whoever started MPI.
    if (owns_mpi_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
    MPI_Query_thread(&level);
    if (!owns_mpi_ && level != MPI_THREAD_MULTIPLE)
      throw std::runtime_error("a program that starts MPI itself must ask for MPI_THREAD_MULTIPLE");
    check_place(rank, size);
    MPI_Comm_dup(MPI_COMM_WORLD, &world_);
    // The first thing that MPI_Finalize does is to delete the attributes of MPI_COMM_SELF.
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(before_finalize));
  }

  ~MpiLink() override {
    if (owns_mpi_ && !is_finalizing) MPI_Finalize();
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

  // A long note comes in parts, and its sender may stop between them.
  std::optional<Note> next_note() override {
    if (!note_) {
      int has_come = 0, size = 0;
      MPI_Status status;
      MPI_Iprobe(MPI_ANY_SOURCE, 0, world_, &has_come, &status);
      if (has_come == 0) return std::nullopt;
      MPI_Get_count(&status, MPI_BYTE, &size);
      note_ = Note{status.MPI_SOURCE, std::string(size, '\0')};
      note_request_ = receive(std::as_writable_bytes(std::span(note_->bytes)), note_->from, 0);
    }
    return is_done(note_request_) ? std::exchange(note_, std::nullopt) : std::nullopt;
  }

 private:
  bool owns_mpi_;
  MPI_Comm world_ = nullptr;
  std::optional<Note> note_;
  Request note_request_ = nullptr;
};

}  // namespace
}  // namespace actorflow

actorflow::ProcessLink* actorflow_open_link(int rank, int size, void (*before_finalize)()) {
  return new actorflow::MpiLink(rank, size, before_finalize);
}
