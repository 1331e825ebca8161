#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/dump/diff.hpp"

namespace actorflow {
namespace {

using Json = nlohmann::ordered_json;

std::string headline(const Difference& first) {
  const std::string trips = first.trips.empty() ? "" : fmt::format(", trip {}", fmt::join(first.trips, "."));
  const std::string part = first.micro_batch == 0 ? "" : fmt::format(", micro-batch {}", first.micro_batch);
  std::string text =
      fmt::format("First difference: rank {}, iteration {}{}{}, node '{}'\n  Its {} '{}': {}.\n", first.rank,
                  first.iteration, part, trips, first.node, first.kind, first.tensor, first.reason);
  if (!first.members.empty())
    text += fmt::format("  The node fuses '{}'. Dump with --dump-interior to tell them apart.\n",
                        fmt::join(first.members, "', '"));
  return text;
}

std::string table(const DiffReport& report) {
  constexpr std::string_view row = "{:>9}  {:>11}  {:>9}  {:>9}  {:>9}  {}\n";
  const auto number = [](double value) { return fmt::format("{:.2e}", value); };
  std::string text =
      fmt::format(row, "iteration", "relative L2", "tolerance", "max error", "NaNs A/B", "tensor");
  for (const Difference& one : report.differences) {
    text += fmt::format(row, one.iteration, number(one.relative_error), number(one.tolerance),
                        number(one.max_error), fmt::format("{}/{}", one.nans_a, one.nans_b), one.tensor);
  }
  return text;
}

std::string one_sided(char side, std::span<const std::string> names) {
  constexpr size_t shown = 5;
  if (names.empty()) return "";
  return fmt::format("Only in {} ({}): {}{}\n", side, names.size(),
                     fmt::join(names.first(std::min(shown, names.size())), ", "),
                     names.size() > shown ? ", ..." : "");
}

Json json_of(const Difference& one) {
  return {{"rank", one.rank},
          {"iteration", one.iteration},
          {"node", one.node},
          {"tensor", one.tensor},
          {"kind", one.kind},
          {"members", one.members},
          {"trips", one.trips},
          {"reason", one.reason},
          {"relative_error", one.relative_error},
          {"max_error", one.max_error},
          {"tolerance", one.tolerance},
          {"nans_a", one.nans_a},
          {"nans_b", one.nans_b},
          {"micro_batch", one.micro_batch}};
}

}  // namespace

std::string diff_text(const DiffReport& report) {
  std::string text = report.differences.empty()
                         ? fmt::format("All {} tensors agree. The largest relative L2 error is {:.2e}.\n",
                                       report.compared, report.largest_error)
                         : fmt::format("{}\n{}\n{} of {} tensors differ.\n", headline(report.differences[0]),
                                       table(report), report.differing, report.compared);
  text += one_sided('A', report.only_in_a) + one_sided('B', report.only_in_b);
  for (const std::string& note : report.notes) text += fmt::format("Note: {}.\n", note);
  return text;
}

std::string diff_json(const DiffReport& report) {
  Json differences = Json::array();
  for (const Difference& one : report.differences) differences.push_back(json_of(one));
  const Json object{{"first", differences.empty() ? Json() : differences[0]},
                    {"compared", report.compared},
                    {"differing", report.differing},
                    {"largest_error", report.largest_error},
                    {"differences", differences},
                    {"only_in_a", report.only_in_a},
                    {"only_in_b", report.only_in_b},
                    {"notes", report.notes}};
  return object.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace actorflow
