#pragma once

#include <filesystem>
#include <string>

#include "engine/files/output.hpp"
#include "engine/graph/graph.hpp"

namespace actorflow {

/// Reads an ONNX model, with its external data and its local functions inlined. One error lists everything in
/// it that is unsupported.
Graph import_onnx_file(const std::filesystem::path& path);
Graph import_onnx_bytes(std::string_view bytes);

/// A graph whose facts are inferred, and the operator set to write it in.
struct OnnxModel {
  Graph graph;
  int opset;
  /// For a model that was read from a file: that file without its nodes and weights. The model is written
  /// with its description, and with its inputs and outputs as they were declared, named axes included.
  std::string header;
};

/// Read a model that is to be changed and written again. One older than `least_opset` is upgraded to it.
OnnxModel read_onnx_file(const std::filesystem::path& path, int least_opset = oldest_opset);
OnnxModel read_onnx_bytes(std::string_view bytes, int least_opset = oldest_opset);

/// The most that protobuf allows.
inline constexpr int64_t max_onnx_bytes = INT32_MAX;

/// The bytes of an ONNX file. Fails on a model that is too large for one.
std::string export_onnx(const OnnxModel& model);
/// If the file would pass `max_bytes`, its tensors go beside it as external data, in `NAME.data`.
void save_onnx(const OnnxModel& model, const std::filesystem::path& path, OutputKind kind,
               int64_t max_bytes = max_onnx_bytes);

/// The operators of ONNX's default domain, in alphabetical order.
Texts onnx_operator_names();

/// Whether ONNX defines an operator as a function of others.
bool is_onnx_function(const std::string& op, int opset);

/// Replaces a node, whose inputs' facts are known, by that definition. Returns the new nodes in order.
std::vector<NodeId> expand_onnx_function(Graph& graph, NodeId id);

}  // namespace actorflow
