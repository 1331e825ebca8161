#pragma once

#include "api/model.hpp"

namespace actorflow {

/// A model with tensors that it carries from run to run, such as one conversation's key-value cache. It comes
/// from `Model::stateful`. Thread-safe: its runs take turns, and those of different states go side by side.
class StatefulModel {
 public:
  /// From the name of an output to that of the input which it feeds. With none, each `present.X` feeds
  /// `past_key_values.X`.
  explicit StatefulModel(Model model, std::map<std::string, std::string> carried = {});
  StatefulModel(StatefulModel&& other) noexcept;
  StatefulModel& operator=(StatefulModel&& other) noexcept;
  ~StatefulModel();

  /// The model's, without those that are carried.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// A run that fails or is cancelled leaves the state as it was.
  Result run(const Inputs& inputs, const RunOptions& options = {}) const;

  /// Starts again from copies of these tensors, by the names of carried inputs. The others start empty, or as
  /// zeros where their shape is fixed.
  void reset(const Inputs& initial = {}) const;
  /// A state that goes on from here independently.
  StatefulModel copy() const;
  /// Copies of the carried tensors, as `reset` takes them. There are none before the first run.
  Inputs carried() const;

  /// The tokens in the cache. This and `truncate` fail where a run does more to a tensor than append to it.
  int64_t length() const;
  /// Keeps the first `length` tokens.
  void truncate(int64_t length) const;

 private:
  struct Description;
  struct State;

  explicit StatefulModel(std::shared_ptr<const Description> description);
  int64_t held_tokens() const;

  std::shared_ptr<const Description> description_;
  std::unique_ptr<State> state_;
};

}  // namespace actorflow
