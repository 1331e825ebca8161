// The kinds of collective. The transports, the simulator and the profiler all work from this table.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace actorflow {

/// What a collective does with each input and the output at the same place. Tensors count as flat lists of
/// their stored elements, and sums run in the order of the members.
enum class CollectiveKind : uint8_t {
  /// The sum of the members' inputs. The output may be the input.
  all_reduce,
  /// The members' inputs one after another, cut off at the output's length.
  all_gather,
  /// Member `i` gets piece `i` of their sum. Pieces have the output's length, and are zero past the input's
  /// end.
  reduce_scatter,
  /// Part `j` of member `i`'s input becomes part `i` of member `j`'s output.
  all_to_all,
  /// The first member's input. The others need give none.
  broadcast,
  /// From the first of two members to the second. The sender has no outputs and does not wait, and the
  /// receiver has no inputs.
  transfer,
};

struct CollectiveRow {
  std::string_view name;
  /// Those whose nodes are carried out as this kind.
  std::array<std::string_view, 3> operators;
  /// What the members give is added up. Otherwise it is laid end to end.
  bool sums = false;
  /// Member `i` gets only part `i` of what is given.
  bool scatters = false;
  /// Only the first member gives anything.
  bool has_root = false;

  /// Every member gets the whole sum, which takes one pass to add and another to share.
  constexpr bool shares_sum() const { return sums && !scatters; }
  /// The output holds the whole of every member's input.
  constexpr bool gathers() const { return !sums && !scatters && !has_root; }
  /// Each member gets a part that no other does, so nothing is gained by passing it on.
  constexpr bool is_pairwise() const { return !sums && scatters; }
};

/// In the order of `CollectiveKind`.
inline constexpr auto collective_table = std::to_array<CollectiveRow>({
    {.name = "all-reduce", .operators = {"AllReduce"}, .sums = true},
    {.name = "all-gather", .operators = {"AllGather", "AllGatherParameter", "AllGatherPieces"}},
    {.name = "reduce-scatter", .operators = {"ReduceScatter"}, .sums = true, .scatters = true},
    {.name = "all-to-all", .operators = {"AllToAll"}, .scatters = true},
    {.name = "broadcast", .operators = {"Broadcast"}, .has_root = true},
    {.name = "transfer", .operators = {"Send", "Receive"}, .has_root = true},
});

constexpr const CollectiveRow& row_of(CollectiveKind kind) {
  return collective_table[static_cast<size_t>(kind)];
}
constexpr std::string_view format_as(CollectiveKind kind) { return row_of(kind).name; }

/// Nothing for an operator that is no collective.
std::optional<CollectiveKind> collective_of_operator(std::string_view op);
/// Any but a transfer, which has no group. Fails with the names that are allowed.
CollectiveKind collective_named(std::string_view name);

}  // namespace actorflow
