#pragma once

#include <memory>
#include <optional>

#include "engine/profile/profile.hpp"
#include "engine/trace/trace.hpp"

namespace actorflow {

/// Says why a traced run took as long as it did. It never changes, so threads may share it.
class Profiler {
 public:
  /// Reads a trace, with the files of the other MPI ranks if they lie beside it. Given a global step, it
  /// looks at that alone.
  explicit Profiler(const std::filesystem::path& trace, std::optional<uint64_t> step = {});
  /// The same for a trace in memory, such as `read_traces` makes of files that lie apart.
  explicit Profiler(Trace trace, std::optional<uint64_t> step = {});

  const Profile& profile() const;

  /// Replays the messages with the changes made together. `node:NAME=2`, `op:Conv=2`, `rank:3=2`, `link=2`
  /// and `link:0-1=2` make something twice as fast, and `workers=8` gives each process that many threads.
  WhatIf what_if(const std::vector<std::string>& changes) const;

  /// For Perfetto.
  void write_chrome(const std::filesystem::path& path) const;
  /// One page that works offline.
  void write_html(const std::filesystem::path& path, std::string_view title = "Trace") const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace actorflow
