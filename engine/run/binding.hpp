#pragma once

#include <list>
#include <mutex>

#include "engine/plan/plan.hpp"
#include "engine/run/run_size.hpp"

namespace actorflow {

/// A plan specialised to the shapes of one run's inputs: sizes, offsets and launches. Lanes share it
/// unchanged.
struct Binding {
  /// Where a computed tensor is. One that is neither in the arena nor known is transient: it gets its memory
  /// when its producer fires, and lets it go after its last reader.
  struct Place {
    /// Absent where it depends on data.
    std::optional<Shape> shape;
    std::optional<int64_t> offset;
    /// The tensor itself, where it follows from shapes alone.
    Tensor known;

    bool is_transient() const { return !offset && !known; }
  };

  enum class Action : uint8_t {
    /// The outputs are in place already.
    none,
    launch,
    /// The same, once the transient outputs are allocated.
    allocate,
    view,
    /// A shape depends on data, so the node binds itself each time that it fires.
    bind_late,
  };

  struct Firing {
    Action action = Action::none;
    Launch launch;
    /// An estimate, at these shapes.
    Cost cost = 0;
    std::vector<ValueId> transient_inputs;
  };

  /// A node whose inputs are as they were in `earlier` keeps its launch. From one token to the next, that is
  /// all but those that read the cache.
  Binding(const Plan& plan, std::span<const Tensor> inputs, const Binding* earlier = nullptr);
  bool fits(std::span<const Tensor> inputs) const;

  std::vector<Shape> input_shapes;
  /// By value, and by node.
  std::vector<Place> places;
  std::vector<Firing> firings;
  /// By value. Those that equal the earlier binding's are shared with it.
  std::vector<std::shared_ptr<const Facts>> facts;
  std::vector<ValueId> transients;
  /// By `Device`.
  std::array<int64_t, device_count> arena_bytes{};
  RunSize size;
};

/// A node's kernel bound to a site, or its portable stand-in where the kernel declines the shapes.
Launch bind_step(const Plan& plan, NodeId id, const Site& site);

/// The bindings that a model used last. Thread-safe.
class BindingCache {
 public:
  std::shared_ptr<const Binding> get(const Plan& plan, std::span<const Tensor> inputs);

 private:
  static constexpr size_t capacity = 32;

  std::mutex mutex_;
  std::list<std::shared_ptr<const Binding>> recent_;
};

}  // namespace actorflow
