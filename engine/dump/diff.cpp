#include "engine/dump/diff.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "engine/check.hpp"
#include "engine/dump/added_errors.hpp"
#include "engine/dump/assembly.hpp"
#include "engine/dump/comparison.hpp"
#include "engine/dump/index.hpp"

namespace actorflow {
namespace {

// One iteration of one graph: a rank's, or for a training job those of all its ranks.
using Snapshots = std::vector<Snapshot>;

Snapshots first_iteration(const Snapshots& all) {
  if (!all[0].position) return {all[0]};
  Snapshots ranks = all;
  std::erase_if(ranks,
                [&](const Snapshot& one) { return !one.position || one.iteration != all[0].iteration; });
  return ranks;
}

bool have_one_layout(const Snapshot& a, const Snapshot& b) {
  return a.position && b.position ? a.position->layout == b.position->layout : a.position == b.position;
}

void name_the_place(Difference& difference, const Record& record) {
  const PortInfo& port = *record.port;
  const bool is_computed = port.source == Source::computed;
  difference.tensor = port.tensor;
  difference.node = is_computed || port.consumer.empty() ? port.node : port.consumer;
  difference.kind = is_computed                       ? (port.is_output ? "output" : "input")
                    : port.source == Source::input    ? "model input"
                    : port.source == Source::constant ? "constant"
                                                      : "parameter";
  if (is_computed) std::tie(difference.op, difference.module) = std::tie(port.op, port.module);
  difference.trips = record.scope.trips;
}

bool is_nodes_result(const Entry& entry) {
  return entry.record.port->source == Source::computed && entry.record.port->is_output &&
         !entry.record.place.empty();
}

Texts nodes_of(const Entry& entry) {
  const PortInfo& port = *entry.record.port;
  return !is_nodes_result(entry) ? Texts{} : port.members.empty() ? Texts{port.node} : port.members;
}

// A name may stand for the bytes in one file, and for the floats in another.
bool hold_like_numbers(const Entry& a, const Entry& b) {
  const auto is_real = [](const Entry& entry) {
    return (dtypes::floats | dtypes::halves).contains(entry.record.port->dtype);
  };
  return is_real(a) == is_real(b) || !(a.is_quantized || b.is_quantized) || a.record.place.empty() ||
         b.record.place.empty();
}

// PyTorch's exporter numbers the tensors that have no name, so in two exports one number may be two tensors.
bool share_only_a_number(const Entry& a, const Entry& b) {
  if (!a.record.port->tensor.starts_with("val_") || a.record.port->tensor != b.record.port->tensor ||
      a.position || b.position)
    return false;
  const auto neighbours = [](const Entry& entry) {
    return entry.record.port->source == Source::constant ? Texts{entry.record.port->consumer}
                                                         : nodes_of(entry);
  };
  const Texts ours = neighbours(a), theirs = neighbours(b);
  // Quantisers add to a node's name.
  const auto are_one = [](const std::string& p, const std::string& q) {
    return p.starts_with(q) || q.starts_with(p);
  };
  return !ours.empty() && !theirs.empty() && std::ranges::find_first_of(ours, theirs, are_one) == ours.end();
}

// Each leading entry's counterpart, or null. One that has a namesake is no other's, whatever its aliases.
std::vector<const Entry*> counterparts(const Index& leading, const Index& following, bool loosely) {
  std::vector<const Entry*> found;
  std::set<const Entry*> taken;
  const auto are_namesakes = [](const Entry& a, const Entry* b) {
    return b != nullptr && a.record.port->tensor == b->record.port->tensor;
  };
  for (const Entry& entry : leading.entries) {
    const Entry* other = following.counterpart(entry, loosely);
    found.push_back(other != nullptr && hold_like_numbers(entry, *other) &&
                            !share_only_a_number(entry, *other)
                        ? other
                        : nullptr);
    if (are_namesakes(entry, found.back())) taken.insert(other);
  }
  for (size_t place = 0; place < found.size(); ++place) {
    const Entry& entry = leading.entries[place];
    if (!entry.record.port->is_gradient && !are_namesakes(entry, found[place]) &&
        taken.contains(found[place]))
      found[place] = nullptr;
  }
  return found;
}

// For each matched entry, the nodes since the last one that only this side has a tensor of.
std::map<const Entry*, Texts> unmatched_nodes(const Index& side, const std::set<const Entry*>& matched) {
  std::map<const Entry*, Texts> before;
  Texts waiting;
  for (const Entry& entry : side.entries) {
    if (!is_nodes_result(entry) || entry.record.port->dtype == DType::int64) continue;
    if (matched.contains(&entry)) {
      before[&entry] = std::exchange(waiting, {});
    } else {
      std::ranges::copy(nodes_of(entry), std::back_inserter(waiting));
    }
  }
  return before;
}

class Differ {
 public:
  explicit Differ(const DiffOptions& options) : options_(options), added_errors_(options) {}

  DiffReport run(const std::filesystem::path& path_a, const std::filesystem::path& path_b) {
    const Snapshots a = find(path_a), b = find(path_b);
    const auto is_one_folder = [](const Snapshots& side, const auto& path) { return side[0].folder == path; };
    if (a[0].is_plain || b[0].is_plain || (is_one_folder(a, path_a) && is_one_folder(b, path_b))) {
      if (a.size() > first_iteration(a).size() || b.size() > first_iteration(b).size())
        note(fmt::format("a plain folder is one iteration, and is compared with '{}'",
                         (a[0].is_plain ? b : a)[0].folder.string()));
      is_by_rank_ = false;
      compare_snapshots(first_iteration(a), first_iteration(b));
    } else {
      compare_dumps(a, b);
    }
    // Two unrelated models may well have an input in common.
    check(has_compared_results_ || (report_.compared != 0 && (report_.differing != 0 || !has_results_)),
          "'{}' and '{}' have no computed tensor in common{}{}", path_a.string(), path_b.string(),
          report_.notes.empty() ? "" : ": ", report_.notes.empty() ? "" : report_.notes[0]);
    if (!added_errors_.note().empty()) note(added_errors_.note());
    for (auto& [node, row] : worst_) report_.worst.push_back(std::move(row));
    std::ranges::stable_sort(report_.worst, std::greater(), &Difference::added_error);
    report_.only_in_a = {only_in_a_.begin(), only_in_a_.end()};
    report_.only_in_b = {only_in_b_.begin(), only_in_b_.end()};
    return report_;
  }

 private:
  Snapshots find(const std::filesystem::path& path) {
    Snapshots found = find_snapshots(path, report_.notes);
    std::erase_if(found, [&](const Snapshot& one) {
      return !one.is_plain && one.iteration != options_.iteration.value_or(one.iteration);
    });
    check(!found.empty(), "'{}' has no iteration {}", path.string(), options_.iteration.value_or(0));
    return found;
  }

  void note(const std::string& text) {
    if (std::ranges::count(report_.notes, text) == 0) report_.notes.push_back(text);
  }

  void compare_dumps(const Snapshots& a, const Snapshots& b) {
    // A lone graph is the same one on both sides, whatever it is called.
    const auto has_one_graph = [](const Snapshots& side) {
      return std::ranges::all_of(side, [&](const Snapshot& one) {
        return one.graph == side[0].graph && one.net_name == side[0].net_name;
      });
    };
    const auto key = [is_lone = has_one_graph(a) && has_one_graph(b)](const Snapshot& one) {
      return std::tuple(one.iteration, one.position ? 0 : one.rank, is_lone ? 0 : one.graph,
                        is_lone ? "" : one.net_name);
    };
    std::map<decltype(key(a[0])), std::array<Snapshots, 2>> pairs;
    for (size_t side = 0; side < 2; ++side) {
      for (const Snapshot& one : side == 0 ? a : b) {
        Snapshots& ranks = pairs[key(one)][side];
        if (const auto twin = std::ranges::find(ranks, one.rank, &Snapshot::rank); twin != ranks.end())
          fail("'{}' and '{}' are the same iteration; name one dump", twin->folder.string(),
               one.folder.string());
        ranks.push_back(one);
      }
    }
    std::array<std::vector<const Snapshot*>, 2> unpaired;
    for (const auto& [place, pair] : pairs) {
      if (!pair[0].empty() && !pair[1].empty()) {
        compare_snapshots(pair[0], pair[1]);
      } else {
        const size_t side = pair[0].empty() ? 1 : 0;
        unpaired[side].push_back(pair[side].data());
      }
    }
    for (char side = 'A'; const auto& list : unpaired) {
      if (!list.empty())
        note(fmt::format("only {} has {} iteration(s), the first being '{}'", side, list.size(),
                         list[0]->folder.string()));
      ++side;
    }
  }

  void compare_snapshots(const Snapshots& ranks_a, const Snapshots& ranks_b) {
    for (const Snapshots* side : {&ranks_a, &ranks_b}) {
      if (const auto failed = std::ranges::find(*side, false, &Snapshot::is_complete); failed != side->end())
        note(fmt::format("'{}' is from a run or a write that failed", failed->folder.string()));
    }
    const Snapshot &a = ranks_a[0], &b = ranks_b[0];
    const bool joins = !have_one_layout(a, b);
    // The side that has a manifest gives the order and the names.
    const bool is_swapped = a.is_plain && !b.is_plain;
    const Snapshot& leader = is_swapped ? b : a;
    const bool is_first = graphs_seen_.emplace(leader.rank, leader.graph, leader.net_name).second;
    const bool folds_alike = a.is_plain || b.is_plain || a.folds_scales == b.folds_scales;
    int sides_with_constants = 0;
    const auto index_of = [&](const Snapshots& side) {
      auto entries = job_entries(side, is_first);
      const auto is_constant = [](const Entry& entry) {
        return entry.record.port->source == Source::constant;
      };
      if (!folds_alike && std::erase_if(entries, is_constant) != 0) ++sides_with_constants;
      return Index(joins ? by_tensor(std::move(entries)) : std::move(entries), is_by_rank_ && !joins);
    };
    const Index leading = index_of(is_swapped ? ranks_b : ranks_a),
                following = index_of(is_swapped ? ranks_a : ranks_b);
    if (sides_with_constants == 2)
      note("constants are not compared, since only one side folds scales into its weights");

    drift_ = largest_gradient_ = 0;
    std::set<const Entry*> matched;
    std::vector<Difference> rows;
    std::vector<EntryPair> pairs;
    const auto others = counterparts(leading, following, a.is_plain != b.is_plain);
    for (size_t place = 0; const Entry& entry : leading.entries) {
      has_results_ |= entry.record.port->source == Source::computed;
      const Entry* other = others[place++];
      if (other == nullptr) {
        (is_swapped ? only_in_b_ : only_in_a_).insert(entry.record.port->tensor);
        continue;
      }
      matched.insert({&entry, other});
      if (auto row = compare_entries(leader, entry, *other, is_swapped)) {
        rows.push_back(std::move(*row));
        pairs.push_back(is_swapped ? EntryPair{other, &entry} : EntryPair{&entry, other});
      }
    }
    for (const Entry& entry : following.entries) {
      if (!matched.contains(&entry)) (is_swapped ? only_in_a_ : only_in_b_).insert(entry.record.port->tensor);
    }

    added_errors_.find(rows, pairs, {a.model_file, b.model_file});
    auto between = unmatched_nodes(leading, matched);
    between.merge(unmatched_nodes(following, matched));
    for (size_t place = 0; place < rows.size(); ++place) {
      for (const Entry* entry : pairs[place]) {
        rows[place].add_members(nodes_of(*entry));
        rows[place].add_members(between[entry]);
      }
      if (rows[place].members.size() == 1) rows[place].members.clear();
    }
    note_outputs(a.outputs.empty() ? b.outputs : a.outputs, rows, pairs);
    note_rows(std::move(rows));
  }

  void note_outputs(const Texts& names, std::span<const Difference> rows, std::span<const EntryPair> pairs) {
    std::map<std::string_view, double> errors;
    for (size_t place = 0; place < rows.size(); ++place) {
      for (const Entry* entry : pairs[place]) {
        const auto raise = [&](std::string_view name) {
          errors[name] = std::max(errors[name], rows[place].error());
        };
        raise(entry->record.port->tensor);
        std::ranges::for_each(entry->record.port->aliases, raise);
      }
    }
    auto& outputs = report_.outputs;
    for (const std::string& name : names) {
      if (!errors.contains(name)) continue;
      auto output = std::ranges::find(outputs, name, &std::pair<std::string, double>::first);
      if (output == outputs.end()) output = outputs.insert(output, {name, 0});
      output->second = std::max(output->second, errors[name]);
    }
  }

  void note_rows(std::vector<Difference> rows) {
    double most_added = 0;
    for (const Difference& row : rows) {
      ++report_.compared;
      report_.largest_error = std::max(report_.largest_error, row.error());
      if (!row.reason.empty()) report_.differences.push_back(row);
      if (row.added_error == 0) continue;
      if (Difference& worst = worst_[row.node]; row.added_error > worst.added_error) worst = row;
      most_added = std::max(most_added, row.added_error);
    }
    report_.differing = std::ssize(report_.differences);
    if (!report_.tensors.empty() && most_added <= most_added_) return;
    most_added_ = most_added;
    std::erase_if(rows, [](const Difference& row) { return row.op.empty() && row.kind != "output"; });
    report_.tensors = std::move(rows);
  }

  // A gradient that is truly zero, as a key's bias has, is only what rounding leaves of the larger ones.
  void excuse_noise(Difference& difference) {
    constexpr double noise_for_tolerance = 0.01;
    if (difference.relative_error > difference.tolerance && difference.nans_a == difference.nans_b &&
        difference.magnitude + difference.max_error <
            noise_for_tolerance * difference.tolerance * largest_gradient_)
      difference = {.tolerance = difference.tolerance};
    if (difference.reason.empty()) largest_gradient_ = std::max(largest_gradient_, difference.magnitude);
  }

  // The first copy that differs speaks for the tensor. The side with more parts names the rank.
  std::optional<Difference> compare_copies(const Entry& a, const Entry& b, Source source) {
    const auto copies_a = Assembly::copies_of(a), copies_b = Assembly::copies_of(b);
    std::optional<Difference> result;
    for (size_t copy = 0; copy < std::max(copies_a.size(), copies_b.size()); ++copy) {
      const Assembly &p = copies_a[copy % copies_a.size()], &q = copies_b[copy % copies_b.size()];
      const auto x = p.whole(), y = q.whole();
      if (!x || !y) continue;
      result = compare(*x, *y, source, options_.tolerance, drift_);
      if (a.record.port->phase != Phase::forward && source == Source::computed) excuse_noise(*result);
      result->rank = a.rank;
      result->micro_batch = a.record.micro_batch;
      if (result->reason.empty()) continue;
      const bool blames_b = b.parts.size() > a.parts.size() || a.record.place.empty();
      const Entry& culprit = blames_b ? q.culprit(*y, *x) : p.culprit(*x, *y);
      result->rank = culprit.rank;
      result->micro_batch = culprit.record.micro_batch;
      break;
    }
    return result;
  }

  std::optional<Difference> compare_entries(const Snapshot& leader, const Entry& entry, const Entry& other,
                                            bool is_swapped) {
    const PortInfo &port = *entry.record.port, &other_port = *other.record.port;
    // What one plan computes, another may have folded into a constant.
    const Source source =
        other.record.place.empty() || port.source == other_port.source ? port.source : Source::computed;
    auto outcome = is_swapped ? compare_copies(other, entry, source) : compare_copies(entry, other, source);
    if (!outcome) {
      if (unjoined_.insert(port.tensor).second && unjoined_.size() == 1)
        note(fmt::format(
            "some tensors, such as '{}', are not compared, since parts of them are missing, differ in "
            "length, or are summands of which only statistics were saved",
            port.tensor));
      return std::nullopt;
    }
    has_compared_results_ |= source == Source::computed;
    if (outcome->reason.empty() && source != Source::constant)
      drift_ = std::max(drift_, outcome->relative_error);
    outcome->iteration = leader.iteration;
    // Only the larger group is sure to hold the fault.
    const bool names_other = other_port.members.size() > port.members.size() && other_port.is_output;
    name_the_place(*outcome, names_other ? other.record : entry.record);
    if (outcome->module.empty() && source == Source::computed) outcome->module = other_port.module;
    return outcome;
  }

  DiffOptions options_;
  AddedErrors added_errors_;
  DiffReport report_;
  // By node.
  std::map<std::string, Difference> worst_;
  std::set<std::string> only_in_a_, only_in_b_, unjoined_;
  std::set<std::tuple<int, int, std::string>> graphs_seen_;
  double drift_ = 0, largest_gradient_ = 0, most_added_ = 0;
  // Two folders that are named outright are compared whichever ranks they are from.
  bool is_by_rank_ = true;
  bool has_results_ = false, has_compared_results_ = false;
};

}  // namespace

void Difference::add_members(const std::vector<std::string>& nodes) {
  std::set<std::string> known(members.begin(), members.end());
  std::ranges::copy_if(nodes, std::back_inserter(members),
                       [&](const std::string& name) { return known.insert(name).second; });
}

DiffReport diff(const std::filesystem::path& a, const std::filesystem::path& b, const DiffOptions& options) {
  check(options.tolerance.value_or(0) >= 0, "the tolerance is {}, but cannot be negative",
        options.tolerance.value_or(0));
  return in_context([] { return "cannot compare the dumps"; }, [&] { return Differ(options).run(a, b); });
}

}  // namespace actorflow
