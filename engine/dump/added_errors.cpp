#include "engine/dump/added_errors.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/dump/comparison.hpp"

namespace actorflow {
namespace {

// Below float32's tolerance there is nothing to trace back.
constexpr double least_error_to_measure = 1e-4;

bool is_computed(const EntryPair& pair) {
  return std::ranges::all_of(
      pair, [](const Entry* entry) { return entry->record.port->source == Source::computed; });
}

bool is_coarser(const Entry& a, const Entry& b) {
  return std::pair(a.is_quantized, node_tolerance(a, a)) > std::pair(b.is_quantized, node_tolerance(b, b));
}

}  // namespace

// Once errors are beyond rounding, a node that magnifies one cannot be told from a node that makes one. So
// growth counts for less, the larger the error that came before.
void AddedErrors::estimate(std::span<Difference> rows, std::span<const EntryPair> pairs) {
  double before = inherited_;
  for (size_t place = 0; place < rows.size(); ++place) {
    const auto [a, b] = pairs[place];
    const double error = rows[place].error(), rounding = node_tolerance(*a, *b);
    if (is_computed(pairs[place]) && error > before)
      rows[place].added_error = (error - before) * rounding / (rounding + before);
    const auto comes_from = [&](Source source) {
      return a->record.port->source == source || b->record.port->source == source;
    };
    if (!comes_from(Source::constant)) before = std::max(before, error);
    if (comes_from(Source::variable)) inherited_ = std::max(inherited_, error);
  }
}

// The more precise side comes first, since its model adds the least error of its own.
const AddedErrors::Model& AddedErrors::model_for(std::span<const EntryPair> pairs,
                                                 const std::array<std::filesystem::path, 2>& files) {
  const auto [entry, is_new] = models_.try_emplace(files);
  Model& model = entry->second;
  if (!is_new) return model;
  const size_t finer = is_coarser(*pairs[0][0], *pairs[0][1]) ? 1 : 0;
  std::string reason = "neither dump names its model's file";
  for (const size_t side : {finer, 1 - finer}) {
    const std::filesystem::path& file = options_.model.empty() ? files[side] : options_.model;
    if (file.empty()) continue;
    try {
      NodeReplay replay(file);
      check(replay.reproduces(pairs, side), "'{}' does not give the dumped tensors", file.string());
      return model = {std::move(replay), side};
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  check(options_.model.empty(), "{}", reason);
  note_ = fmt::format("added errors are estimates, since {}; --model names the file of either side", reason);
  return model;
}

// A deep model may magnify its rounding errors many times, and one node's fault may hide among them.
void AddedErrors::judge(Difference& row, const EntryPair& pair) const {
  if (options_.tolerance || row.is_mismatched || row.tolerance == 0) return;
  const double allowed = node_tolerance(*pair[0], *pair[1]);
  if (std::min(row.added_error, row.relative_error) > allowed) {
    if (row.reason.empty()) row.tolerance = allowed;
    row.reason = "the values differ";
  } else if (const double most = most_gathered_error(*pair[0], *pair[1]);
             !row.reason.empty() && row.relative_error <= most) {
    row.tolerance = most;
    row.reason.clear();
  }
}

void AddedErrors::find(std::span<Difference> rows, std::span<const EntryPair> pairs,
                       const std::array<std::filesystem::path, 2>& models) {
  estimate(rows, pairs);
  const bool is_first = !models_.contains(models);
  const bool is_worth_it = std::ranges::any_of(rows, [&](const Difference& row) {
    return !row.reason.empty() || (is_first && row.relative_error > least_error_to_measure);
  });
  // A training step is more than the model's file holds.
  const auto is_replayable = [](const EntryPair& pair) {
    return is_computed(pair) && std::ranges::all_of(pair, [](const Entry* entry) {
             return entry->has_file() && !entry->position;
           });
  };
  if (!is_worth_it || std::ranges::none_of(pairs, is_replayable)) return;
  const Model& model = model_for(pairs, models);
  if (!model.replay) return;
  const auto departures = model.replay->follow(pairs, 1 - model.side);
  for (size_t place = 0; place < rows.size(); ++place) {
    if (!departures[place] || !is_computed(pairs[place])) continue;
    Difference& row = rows[place];
    // Where the two dumps are the same, only the replay rounded otherwise.
    row.added_error = row.error() == 0 ? 0 : departures[place]->error;
    row.is_measured = true;
    row.add_members(departures[place]->nodes);
    judge(row, pairs[place]);
  }
}

}  // namespace actorflow
