#include "engine/kernels/precision.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "engine/check.hpp"
#include "engine/graph/graph.hpp"
#include "engine/kernels/shared_launch.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

constexpr DTypeSet real_dtypes = dtypes::floats | dtypes::halves;

// Such as the lowest float32, which attention masks multiply by zero.
bool overflows(const Facts& facts, DType half) {
  if (!facts.is_constant()) return false;
  const float limit = half == DType::float16 ? 65504.0F : 3.38e38F;
  return std::ranges::any_of(facts.value.values<float>(),
                             [&](float x) { return std::isfinite(x) && std::abs(x) > limit; });
}

// Inside a fused node, a port follows the members that touch it. A computed input that a pinned member reads
// keeps its declared dtype, and a weight takes the widest wish.
std::optional<DType> inner_pin(const Site& site, size_t port, bool is_input) {
  const Node& node = site.node();
  if (!node.body) return std::nullopt;
  const Graph& body = *node.body;
  if (!is_input) {
    const Node* producer = body.producer(body.outputs()[port]);
    return producer == nullptr ? std::nullopt : pinned_dtype(*producer);
  }
  const auto& uses = body.value(body.inputs()[port]).uses;
  const auto pinned_to = [&](std::optional<DType> dtype) {
    return [&body, dtype](Use use) { return pinned_dtype(body.node(use.node)) == dtype; };
  };
  if (!site.input(port).is_constant() && !pinned_dtype(node))
    return std::ranges::all_of(uses, pinned_to(std::nullopt)) ? std::nullopt
                                                              : std::optional(site.dtype(port));
  if (std::ranges::any_of(uses, pinned_to(DType::float32))) return DType::float32;
  if (!uses.empty() && std::ranges::all_of(uses, pinned_to(DType::float16))) return DType::float16;
  return std::nullopt;
}

// A site as a float32 kernel expects it, with the constants that are stored as fp16 and bf16 widened once.
class WideConstants {
 public:
  WideConstants(const Site& site, const std::vector<size_t>& half_ports) : facts_(site.input_count()) {
    for (size_t port : half_ports) {
      if (site.input(port).is_constant())
        facts_[port] = Facts::of(cast(site.input(port).value, DType::float32));
    }
  }

  const Tensor& operator[](size_t port) const { return facts_[port].value; }

  Site widen(const Site& site) const {
    std::vector<const Facts*> inputs(site.inputs().begin(), site.inputs().end());
    for (size_t port = 0; port < inputs.size(); ++port) {
      if (facts_[port].value) inputs[port] = &facts_[port];
    }
    Site wide(site.node(), std::move(inputs));
    wide.outputs = site.outputs;
    wide.interior = site.interior;
    return wide;
  }

 private:
  std::vector<Facts> facts_;
};

struct HalfPorts {
  std::vector<size_t> inputs, outputs;
  std::vector<DType> output_dtypes;
};

// A call as a float32 kernel expects it. It points into itself, and so stays where it is made.
class WidenedCall {
 public:
  WidenedCall(const HalfPorts& ports, const WideConstants& constants, const Call& call)
      : ports_(ports),
        call_(call),
        inputs_(call.inputs().begin(), call.inputs().end()),
        outputs_(call.outputs().begin(), call.outputs().end()),
        widened_(call.node(), inputs_, outputs_, call.run_context()) {
    wide_.reserve(ports.inputs.size() + ports.outputs.size());
    for (size_t port : ports.inputs) {
      inputs_[port] =
          constants[port] ? &constants[port] : &wide_.emplace_back(cast(call.input(port), DType::float32));
    }
    for (size_t port : ports.outputs) {
      const Tensor& half = call.output(port);
      outputs_[port] =
          &wide_.emplace_back(half ? Tensor({DType::float32, half.layout()}, half.shape()) : Tensor());
    }
  }
  WidenedCall(const WidenedCall&) = delete;

  const Call& get() const { return widened_; }

  void narrow_outputs() const {
    for (size_t port : ports_.outputs) {
      if (call_.output(port)) {
        cast_into(call_.output(port), *outputs_[port]);
      } else {
        call_.set_output(port, cast(*outputs_[port], ports_.output_dtypes[port]));
      }
    }
  }

 private:
  const HalfPorts& ports_;
  const Call& call_;
  std::vector<const Tensor*> inputs_;
  std::vector<Tensor*> outputs_;
  std::vector<Tensor> wide_;
  Call widened_;
};

Launch widened(const Launch& launch, const HalfPorts& ports,
               const std::shared_ptr<const WideConstants>& constants) {
  Launch alone = [launch, ports, constants](const Call& call) {
    const WidenedCall wide(ports, *constants, call);
    launch(wide.get());
    wide.narrow_outputs();
  };
  const auto* inner = launch.target<SharedLaunch>();
  if (inner == nullptr) return alone;
  SharedLaunch shared{std::move(alone), {}, inner->rows, inner->weight_bytes};
  if (!inner->together) return shared;
  shared.together = [together = inner->together, ports, constants](Calls calls) {
    std::deque<WidenedCall> wide;
    std::vector<const Call*> wide_calls;
    for (const Call* call : calls) wide_calls.push_back(&wide.emplace_back(ports, *constants, *call).get());
    together(wide_calls);
    for (const WidenedCall& call : wide) call.narrow_outputs();
  };
  return shared;
}

}  // namespace

std::optional<DType> pinned_dtype(const Node& node) {
  if (!node.attributes.has("fix_precision")) return std::nullopt;
  const size_t choice = in_context(
      [&] { return format_as(node); },
      [&] { return node.attributes.choice("fix_precision", {"float32", "float16", "fp32", "fp16"}); });
  return choice % 2 == 0 ? DType::float32 : DType::float16;
}

bool is_wider(DType wide, DType narrow) {
  const bool same_class =
      (real_dtypes.contains(wide) && dtypes::any_floats.contains(narrow)) ||
      (dtypes::signed_integers.contains(wide) && dtypes::integers.contains(narrow)) ||
      (dtypes::unsigned_integers.contains(wide) && dtypes::unsigned_integers.contains(narrow));
  return same_class && size_of(wide) > size_of(narrow);
}

PortDTypes wanted_dtypes(const Site& site, Precision precision) {
  const Node& node = site.node();
  const auto own_pin = pinned_dtype(node);
  const DType half = precision == Precision::fp16 ? DType::float16 : DType::bfloat16;
  // A value that follows from shapes is a size or a scale, and rounding it would change other shapes.
  const bool reduces = precision != Precision::keep && !site.outputs.empty() && !site.output().value &&
                       (node.body || operator_of(node).kind != Kind::runtime);
  const auto wanted = [&](const Facts& facts, size_t port, bool is_input) {
    if (!real_dtypes.contains(facts.dtype)) return facts.dtype;
    if (const auto pin = inner_pin(site, port, is_input)) return *pin;
    if (own_pin) return *own_pin;
    return reduces && facts.dtype == DType::float32 && !overflows(facts, half) ? half : facts.dtype;
  };
  PortDTypes dtypes;
  for (size_t port = 0; port < site.input_count(); ++port) {
    dtypes.inputs.push_back(site.has_input(port) ? wanted(site.input(port), port, true) : DType::float32);
  }
  for (size_t port = 0; port < site.output_count(); ++port)
    dtypes.outputs.push_back(wanted(site.output(port), port, false));
  return dtypes;
}

std::optional<Candidate> with_half_storage(const Candidate& candidate, const Site& site,
                                           const PortDTypes& wanted) {
  const auto narrows = [](const Form& form, DType dtype) {
    return form.dtype == DType::float32 && dtypes::halves.contains(dtype);
  };
  HalfPorts ports{.output_dtypes = wanted.outputs};
  for (size_t port = 0; port < site.input_count(); ++port) {
    if (site.has_input(port) && narrows(candidate.inputs[port], wanted.inputs[port]))
      ports.inputs.push_back(port);
  }
  for (size_t port = 0; port < site.output_count(); ++port) {
    if (site.has_output(port) && narrows(candidate.outputs[port], wanted.outputs[port]))
      ports.outputs.push_back(port);
  }
  if (ports.inputs.empty() && ports.outputs.empty()) return std::nullopt;

  Candidate adapted = candidate;
  double elements = 0;
  for (size_t port : ports.inputs) {
    adapted.inputs[port].dtype = wanted.inputs[port];
    if (!site.input(port).is_constant()) elements += site.input(port).nominal_count();
  }
  for (size_t port : ports.outputs) {
    adapted.outputs[port].dtype = wanted.outputs[port];
    elements += site.output(port).nominal_count();
  }
  adapted.cost += firing_cost(traffic_ns(6 * elements));
  adapted.prepare = [prepare = candidate.prepare, ports](const Site& nominal) -> Bind {
    const auto constants = std::make_shared<const WideConstants>(nominal, ports.inputs);
    return [bind = prepare(constants->widen(nominal)), ports, constants](const Site& real) -> Launch {
      const Launch launch = bind(constants->widen(real));
      return launch ? widened(launch, ports, constants) : Launch();
    };
  };
  return adapted;
}

}  // namespace actorflow
