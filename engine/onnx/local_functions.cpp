#include "engine/onnx/local_functions.hpp"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <map>
#include <set>

#include "engine/graph/limits.hpp"
#include "engine/onnx/model_size.hpp"

namespace actorflow {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using Names = std::set<std::string>;

// ONNX's inliner ignores a function's default attributes, so this writes them into the calls. Whether a call
// inside a function has an attribute can depend on that function's own caller. So each function is copied, as
// an overload, for each set of attributes that it is called with.
class DefaultFiller {
 public:
  explicit DefaultFiller(onnx::ModelProto& model) : model_(model) {
    originals_.Swap(model.mutable_functions());
    for (const onnx::FunctionProto& function : originals_)
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
  }

  // `given` names the attributes that the nodes may refer to.
  void fill(Nodes& nodes, const Names& given, int nesting) {
    check_limits(total_ += nodes.size(), nesting);
    for (onnx::NodeProto& node : nodes) {
      google::protobuf::erase_if(*node.mutable_attribute(), [&](const onnx::AttributeProto& attribute) {
        return !attribute.ref_attr_name().empty() && !given.contains(attribute.ref_attr_name());
      });
      const auto called = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (called != functions_.end()) fill_call(node, *called->second, nesting);
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) fill(*attribute.mutable_g()->mutable_node(), given, nesting + 1);
      }
    }
  }

 private:
  void fill_call(onnx::NodeProto& call, const onnx::FunctionProto& function, int nesting) {
    Names given;
    for (const onnx::AttributeProto& attribute : call.attribute()) given.insert(attribute.name());
    for (const onnx::AttributeProto& fallback : function.attribute_proto()) {
      if (given.insert(fallback.name()).second) *call.add_attribute() = fallback;
    }
    const auto [entry, is_new] =
        overloads_.try_emplace({&function, given}, std::to_string(overloads_.size()));
    call.set_overload(entry->second);
    if (!is_new) return;
    onnx::FunctionProto& copy = *model_.add_functions() = function;
    copy.set_overload(entry->second);
    fill(*copy.mutable_node(), given, nesting + 1);
  }

  onnx::ModelProto& model_;
  google::protobuf::RepeatedPtrField<onnx::FunctionProto> originals_;
  std::map<std::array<std::string_view, 3>, const onnx::FunctionProto*> functions_;
  std::map<std::pair<const onnx::FunctionProto*, Names>, std::string> overloads_;
  int64_t total_ = 0;
};

// Whether each of the nodes of a domain has the same definition in two versions of it.
bool mean_the_same(const Nodes& nodes, const onnx::OperatorSetIdProto& opset, int64_t other_version) {
  return std::ranges::all_of(nodes, [&](const onnx::NodeProto& node) {
    const auto schema = [&](int64_t version) {
      return onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(version), node.domain());
    };
    const auto has_the_same_graph = [&](const onnx::AttributeProto& attribute) {
      return mean_the_same(attribute.g().node(), opset, other_version);
    };
    return (node.domain() != opset.domain() || schema(opset.version()) == schema(other_version)) &&
           std::ranges::all_of(node.attribute(), has_the_same_graph);
  });
}

// The inliner converts a function that names another opset than the model does, and fails where it cannot
// infer the types of the call. Most such functions need no converting.
void adopt_opsets(onnx::FunctionProto& function, const onnx::ModelProto& model) {
  for (onnx::OperatorSetIdProto& own : *function.mutable_opset_import()) {
    for (const onnx::OperatorSetIdProto& outer : model.opset_import()) {
      if (outer.domain() == own.domain() && mean_the_same(function.node(), own, outer.version()))
        own.set_version(outer.version());
    }
  }
}

}  // namespace

void inline_local_functions(onnx::ModelProto& model) {
  if (model.functions().empty()) return;
  DefaultFiller(model).fill(*model.mutable_graph()->mutable_node(), {}, 0);
  check_limits(model);  // A default may be a graph.
  for (onnx::FunctionProto& function : *model.mutable_functions()) adopt_opsets(function, model);
  onnx::inliner::InlineLocalFunctions(model, true);
}

}  // namespace actorflow
