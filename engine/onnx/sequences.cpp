#include "engine/onnx/sequences.hpp"

#include <onnx/defs/attr_proto_util.h>

#include <algorithm>
#include <map>

#include "engine/check.hpp"
#include "engine/graph/attributes.hpp"
#include "engine/onnx/tensor_proto.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

constexpr int64_t max_pieces = 4096;
// From here on, Split takes its sizes as an input.
constexpr int64_t least_opset = 13;

class SequenceRewriter {
 public:
  explicit SequenceRewriter(onnx::GraphProto& graph) : graph_(graph) {
    for (auto& node : *graph.mutable_node()) {
      for (const std::string& name : node.output()) producers_[name] = &node;
      for (const std::string& name : node.input()) users_[name].push_back(&node);
    }
    for (const auto* infos : {&graph.input(), &graph.value_info()}) {
      for (const auto& info : *infos) shapes_[info.name()] = &info.type().tensor_type().shape();
    }
    for (const auto& output : graph.output()) users_[output.name()].push_back(nullptr);
  }

  void rewrite(onnx::NodeProto& split) {
    if (split.input_size() != 2 || split.output_size() != 1) return;
    const auto given = std::ranges::find(split.attribute(), "axis", &onnx::AttributeProto::name);
    const int64_t axis = given == split.attribute().end() ? 0 : given->i();
    const Integers sizes = piece_sizes(split, axis);
    const std::string sequence = split.output(0);
    Integers places;
    for (const onnx::NodeProto* user : users_[sequence]) {
      const bool picks = user != nullptr && user->op_type() == "SequenceAt" && user->input_size() == 2;
      const Tensor place = picks ? constant(user->input(1)) : Tensor();
      if (place.count() != 1) return;
      const int64_t index = to_integers(place)[0];
      if (index < -std::ssize(sizes) || index >= std::ssize(sizes)) return;
      places.push_back(index < 0 ? index + std::ssize(sizes) : index);
    }
    if (places.empty()) return;

    const auto piece = [&](int64_t place) { return fmt::format("{}~{}", sequence, place); };
    onnx::NodeProto& listed = *graph_.add_node();
    listed.set_op_type("Constant");
    listed.add_output(sequence + "~sizes");
    *listed.add_attribute() = onnx::MakeAttribute("value_ints", sizes);
    split.set_op_type("Split");
    split.set_input(1, listed.output(0));
    split.clear_attribute();
    *split.add_attribute() = onnx::MakeAttribute("axis", axis);
    split.clear_output();
    for (int64_t place = 0; place < std::ssize(sizes); ++place) split.add_output(piece(place));
    for (size_t index = 0; onnx::NodeProto* user : users_[sequence]) {
      user->set_op_type("Identity");
      user->clear_input();
      user->add_input(piece(places[index++]));
    }
  }

 private:
  // No tensor, unless a Constant node gives the value.
  Tensor constant(const std::string& name) const {
    const auto found = producers_.find(name);
    if (found == producers_.end() || found->second->op_type() != "Constant" ||
        found->second->attribute_size() != 1)
      return {};
    onnx::AttributeProto value = found->second->attribute(0);
    if (value.name() == "value_int") return Tensor::scalar(value.i());
    if (value.name() == "value_ints") return Tensor::list(Integers(value.ints().begin(), value.ints().end()));
    return value.has_t() && value.t().external_data().empty() ? take_tensor(*value.mutable_t(), {})
                                                              : Tensor();
  }

  // Empty where they are not known.
  Integers piece_sizes(const onnx::NodeProto& split, int64_t axis) const {
    const Tensor given = constant(split.input(1));
    if (!given || given.count() > max_pieces) return {};
    if (given.rank() > 0) return to_integers(given);
    const auto shape = shapes_.find(split.input(0));
    const int rank = shape == shapes_.end() ? 0 : shape->second->dim_size();
    if (axis < -rank || axis >= rank) return {};
    const int64_t size = to_integers(given)[0], length = shape->second->dim((axis + rank) % rank).dim_value();
    Integers sizes;
    if (size <= 0 || length / size > max_pieces) return sizes;
    for (int64_t left = length; left > 0; left -= size) sizes.push_back(std::min(size, left));
    return sizes;
  }

  onnx::GraphProto& graph_;
  std::map<std::string, const onnx::NodeProto*> producers_;
  /// Null stands for the graph's output.
  std::map<std::string, std::vector<onnx::NodeProto*>> users_;
  std::map<std::string, const onnx::TensorShapeProto*> shapes_;
};

}  // namespace

void replace_split_sequences(onnx::GraphProto& graph, int64_t opset) {
  std::optional<SequenceRewriter> rewriter;
  for (int index = 0; index < graph.node_size() && opset >= least_opset; ++index) {
    if (graph.node(index).op_type() != "SplitToSequence") continue;
    if (!rewriter) rewriter.emplace(graph);
    rewriter->rewrite(*graph.mutable_node(index));
  }
}

}  // namespace actorflow
