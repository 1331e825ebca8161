#include "engine/passes/rotated_halves.hpp"

#include "engine/passes/rewriting.hpp"

namespace actorflow {
namespace {

class HalvesMatcher {
 public:
  explicit HalvesMatcher(const Graph& graph) : graph_(graph) {}

  std::optional<RotatedHalves> match(ValueId result) {
    const Node* add = take(result, "Add");
    const Node* by_sines = add == nullptr ? nullptr : take(add->inputs[1], "Mul");
    const Node* swap = by_sines == nullptr ? nullptr : take(by_sines->inputs[0], "Concat");
    const Node* negation =
        swap == nullptr || swap->inputs.size() != 2 ? nullptr : take(swap->inputs[0], "Neg");
    if (negation == nullptr) return std::nullopt;
    const Node *second = take(negation->inputs[0], "Slice"), *first = take(swap->inputs[1], "Slice"),
               *by_cosines = take(add->inputs[0], "Mul");
    if (second == nullptr || first == nullptr || by_cosines == nullptr) return std::nullopt;
    const ValueId x = by_cosines->inputs[0], cosines = by_cosines->inputs[1], sines = by_sines->inputs[1];
    const auto size = last_size(x);
    if (!size || *size % 2 != 0 || !is_table(cosines, *size) || !is_table(sines, *size) ||
        resolve_axis(swap->attributes.integer("axis"), 4) != 3 || !cuts_half(*first, x, *size, 0) ||
        !cuts_half(*second, x, *size, 1))
      return std::nullopt;
    return RotatedHalves{x, cosines, sines, members_};
  }

 private:
  const Node* take(ValueId value, std::string_view op) {
    const NodeId id = graph_.value(value).uses.size() == 1 ? producer_if(graph_, value, op) : absent;
    return id == absent ? nullptr : &graph_.node(members_.emplace_back(id));
  }

  std::optional<int64_t> last_size(ValueId value) const {
    const auto& dims = graph_.value(value).facts.dims;
    return dims && dims->size() == 4 && dims->back().is_fixed() ? std::optional(dims->back().size())
                                                                : std::nullopt;
  }

  // One row for each token, which all heads share.
  bool is_table(ValueId value, int64_t size) const {
    const auto& dims = graph_.value(value).facts.dims;
    return dims && last_size(value) == size && (*dims)[1] == 1;
  }

  bool cuts_half(const Node& slice, ValueId x, int64_t size, int64_t half) const {
    const auto argument = [&](size_t port) { return scalar_of(graph_, input_at(slice, port)); };
    const int64_t width = size / 2;
    return slice.inputs[0] == x && argument(1) == half * width && (argument(3) == 3 || argument(3) == -1) &&
           (input_at(slice, 4) == absent || argument(4) == 1) && last_size(slice.outputs[0]) == width;
  }

  const Graph& graph_;
  std::vector<NodeId> members_;
};

}  // namespace

std::optional<RotatedHalves> rotated_halves(const Graph& graph, ValueId result) {
  return HalvesMatcher(graph).match(result);
}

}  // namespace actorflow
