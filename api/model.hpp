#pragma once

#include <functional>
#include <future>
#include <map>

#include "engine/explain/explanation.hpp"
#include "engine/onnx/model_info.hpp"
#include "engine/options/model_options.hpp"
#include "engine/run/request.hpp"

namespace actorflow {

class StatefulModel;
class SupervisedGraph;

/// A size that the model leaves open.
inline constexpr int64_t any_size = -1;

struct TensorInfo {
  std::string name;
  DType dtype;
  /// Absent where not even the rank is known.
  std::optional<Shape> shape;
};

/// Tensors by the names of the model's inputs. They are read in place, so leave them alone until the run
/// ends.
using Inputs = std::map<std::string, Tensor>;

struct Result {
  /// In the model's order, or that of `RunOptions::outputs`. They are the caller's own, and stay valid after
  /// later runs.
  std::vector<Tensor> outputs;
  std::shared_ptr<const std::vector<TensorInfo>> infos;
  int graph_id = 0;
  uint64_t global_step = 0;

  const Tensor& operator[](std::string_view name) const;
};

/// A planned graph. Thread-safe; copies share the model, which is unloaded with the last of them.
class Model {
 public:
  /// An input that has one of the `defaults` may be left out of a run.
  explicit Model(std::shared_ptr<const SupervisedGraph> loaded, ModelInfo info = {}, Inputs defaults = {});

  int graph_id() const { return graph_id_; }
  const std::vector<TensorInfo>& inputs() const { return *inputs_; }
  const std::vector<TensorInfo>& outputs() const { return *outputs_; }
  /// What its file says, such as metadata and the names of sizes, with the sizes that planning has fixed.
  const ModelInfo& info() const { return *info_; }

  Result run(const Inputs& inputs, const RunOptions& options = {}) const;
  std::future<Result> submit(const Inputs& inputs, const RunOptions& options = {}) const;
  /// Calls `done` on one of the engine's threads with a future that is ready. It must not throw.
  void submit(const Inputs& inputs, const RunOptions& options,
              std::function<void(std::future<Result>)> done) const;

  /// A fresh state that feeds outputs to inputs from run to run (api/stateful_model.hpp).
  StatefulModel stateful(std::map<std::string, std::string> carried = {}) const;

  /// Adds a seeded random tensor for each input that is not given and has no default. Integers are 0 or 1.
  /// Sizes that share a name are equal.
  Inputs with_random_inputs(Inputs given = {}, uint64_t seed = 0) const;

  /// A copy of a variable's value after the last run that finished.
  Tensor variable(const std::string& name) const;

  /// Dumps the runs that start from here on, in place of any dump so far, which is flushed.
  void start_dump(const DumpOptions& options) const;
  void stop_dump() const;
  /// Adds nodes to those that a dump of marked nodes takes.
  void mark_for_dump(const std::vector<std::string>& nodes) const;
  /// Returns once what finished runs have dumped is in its files. Fails if a write did.
  void flush() const;

  /// Refuses further runs, waits for those in flight, flushes the dump, and frees the model's memory, for all
  /// copies of it. The options' cancellation or deadline ends the wait. A callback does not wait at all.
  void close(const RunOptions& options = {}) const;

  Explanation explain() const;
  std::string explain_node(const std::string& name) const;
  /// The plan as a picture, in Graphviz's language.
  std::string dot() const;

 private:
  friend StatefulModel;

  std::vector<Tensor> in_order(const Inputs& inputs) const;
  /// A result that lacks only what the run will give.
  Result blank_result(const RunOptions& options) const;
  /// Fails once the model is closed.
  std::shared_ptr<const SupervisedGraph> graph() const;

  struct Holder;
  std::shared_ptr<Holder> holder_;
  int graph_id_;
  std::shared_ptr<const std::vector<TensorInfo>> inputs_, outputs_;
  std::shared_ptr<const ModelInfo> info_;
  std::shared_ptr<const Inputs> defaults_;
};

}  // namespace actorflow
