#include "engine/onnx/model_size.hpp"

#include <map>

#include "engine/graph/limits.hpp"

namespace actorflow {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

class NodeCounter {
 public:
  explicit NodeCounter(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
  }

  void count(const Nodes& nodes, int nesting) {
    check_limits(total_ += nodes.size(), nesting);
    for (const onnx::NodeProto& node : nodes) {
      const auto called = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (called != functions_.end()) count(called->second->node(), nesting + 1);
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) count(attribute.g().node(), nesting + 1);
      }
    }
  }

 private:
  std::map<std::array<std::string_view, 3>, const onnx::FunctionProto*> functions_;
  int64_t total_ = 0;
};

}  // namespace

void check_limits(const onnx::ModelProto& model) { NodeCounter(model).count(model.graph().node(), 0); }

}  // namespace actorflow
