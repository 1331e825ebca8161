#pragma once

#include "engine/kernels/candidate.hpp"
#include "engine/options/plan_options.hpp"

namespace actorflow {

class Query;
class Variables;

/// A way to compute some operators, which answers a query with any number of candidates.
struct Kernel {
  /// Such as `conv.winograd`.
  std::string name;
  /// The operators that it is asked about. With none, it is asked about all.
  Texts ops;
  Provider provider = Provider::tuned;
  /// The one target that has it, if not all do.
  std::optional<Target> target;
  std::function<void(Query&)> offer;
};

/// Adds a kernel for the life of the process.
void register_kernel(Kernel kernel);

/// Registers kernels as the library loads.
struct KernelRegistration {
  KernelRegistration(std::initializer_list<Kernel> kernels);
};

/// The kernels to ask about an operator, by provider and then by name.
std::vector<const Kernel*> kernels_for(const std::string& op, Target target);

/// What is the same for every node of a model.
struct QueryContext {
  const PlanOptions& options;
  std::shared_ptr<Variables> variables;
};

/// One kernel being asked about one node, at nominal sizes.
class Query {
 public:
  Query(const Site& site, const QueryContext& context, const Kernel& kernel, Candidates& answers)
      : site(site), context(context), kernel_(kernel), answers_(answers) {}

  /// Records why the kernel does not apply, unless the condition holds. Returns the condition.
  bool require(bool condition, std::string_view reason);
  /// Requires that the ports which hold floats can all be float32, and that output 0 is one of them.
  bool require_float32();

  /// A candidate to fill in, with every port in its declared dtype and the default layout.
  Candidate declared(double kernel_ns, Prepare prepare) const;
  /// The same, with fp16 and bf16 widened to float32. The engine derives the half-precision candidates from
  /// it.
  Candidate in_float32(double kernel_ns, Prepare prepare) const;
  void offer(Candidate candidate);
  /// For a kernel that only moves elements: offers it in the declared dtype, and in the reduced or pinned
  /// one.
  void offer_in_either_precision(Candidate candidate);

  /// The layouts that the target's other kernels use at a rank, starting with the default.
  std::vector<Layout> layouts(size_t rank) const;

  const Site& site;
  const QueryContext& context;

 private:
  const Kernel& kernel_;
  Candidates& answers_;
};

/// The layouts in which a target's kernels exchange tensors of a rank. The first is the default, and the
/// last is the one that the target prefers.
std::vector<Layout> target_layouts(Target target, size_t rank);

/// The layouts in which a target's training kernels take weights of a rank, and give their gradients. The
/// first is the default, and the last is the one that the target prefers.
std::vector<Layout> weight_layouts(Target target, size_t rank);

/// The forms that a simple kernel takes and gives.
struct Signature {
  std::vector<Form> inputs, outputs;
  /// Repeats the first input's and the first output's form to the node's real counts.
  bool all_same = false;
};

/// A tuned kernel with one signature and no set-up, which is all that most programs need.
Kernel simple_kernel(std::string name, std::string op, Signature signature, Launch launch,
                     std::function<double(const Site&)> nanoseconds = {});

}  // namespace actorflow
