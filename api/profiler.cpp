#include "api/profiler.hpp"

#include "engine/check.hpp"
#include "engine/profile/analysis.hpp"
#include "engine/profile/exports.hpp"
#include "engine/trace/merge.hpp"

namespace actorflow {
namespace {

// One that a program made need not be as a file's reader leaves it.
Trace in_order(Trace trace) {
  if (trace.processes.empty()) trace.processes.emplace_back();
  if (!std::ranges::is_sorted(trace.messages, {}, &MessageRecord::started))
    std::ranges::stable_sort(trace.messages, {}, &MessageRecord::started);
  for (const MessageRecord& message : trace.messages)
    check(message.sent <= message.started && message.started <= message.finished,
          "a message's times run backwards");
  return trace;
}

}  // namespace

struct Profiler::State {
  State(InputFiles files, Trace whole)
      : files(std::move(files)), trace(std::move(whole)), activity(trace), profile(analyse(activity)) {}

  InputFiles files;
  Trace trace;
  Activity activity;
  Profile profile;
};

Profiler::Profiler(const std::filesystem::path& trace, std::optional<uint64_t> step)
    : Profiler(read_traces({trace}), step) {}

Profiler::Profiler(Trace trace, std::optional<uint64_t> step) {
  trace = in_order(std::move(trace));
  InputFiles files = trace.files;
  state_ = std::make_shared<const State>(std::move(files),
                                         step ? only_step(std::move(trace), *step) : std::move(trace));
}

const Profile& Profiler::profile() const { return state_->profile; }

WhatIf Profiler::what_if(const std::vector<std::string>& changes) const {
  return predict(state_->activity, changes);
}

void Profiler::write_chrome(const std::filesystem::path& path) const {
  state_->files.protect_from(path);
  write_chrome_trace(path, state_->activity);
}

void Profiler::write_html(const std::filesystem::path& path, std::string_view title) const {
  state_->files.protect_from(path);
  write_profile_page(path, state_->activity, state_->profile, title);
}

}  // namespace actorflow
