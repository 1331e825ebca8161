#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace actorflow {

/// Messages between the processes of a job, which is all that the MPI module provides. One thread makes every
/// call, and none waits. Messages from one process under one tag arrive in order.
class ProcessLink {
 public:
  using Request = void*;
  static constexpr int max_tag = 32767;

  /// Leaves the job in good order, which waits for the other processes.
  virtual ~ProcessLink() = default;

  /// The memory is in use until the request is done.
  virtual Request send(std::span<const std::byte> bytes, int to, int tag) = 0;
  virtual Request receive(std::span<std::byte> bytes, int from, int tag) = 0;
  /// Once it has said yes, the request is gone.
  virtual bool is_done(Request request) = 0;

  struct Note {
    int from;
    std::string bytes;
  };
  /// Any message that has come under tag 0.
  virtual std::optional<Note> next_note() = 0;
};

}  // namespace actorflow

/// The module's entry. It joins the job, and fails unless it is this rank of so many there. If the program
/// finalises MPI, `before_finalize` is called on its thread, and must have the link destroyed.
extern "C" actorflow::ProcessLink* actorflow_open_link(int rank, int size, void (*before_finalize)());
