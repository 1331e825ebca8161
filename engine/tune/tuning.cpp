#include "engine/tune/tuning.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "engine/check.hpp"
#include "engine/passes/passes.hpp"
#include "engine/plan/tuning_notes.hpp"
#include "engine/tune/float_model.hpp"
#include "engine/tune/histogram.hpp"
#include "engine/tune/probe.hpp"
#include "engine/tune/reasons.hpp"
#include "engine/tune/round.hpp"
#include "engine/tune/sample_runs.hpp"
#include "engine/tune/smoothing.hpp"

namespace actorflow {
namespace {

// Each run of the probe draws one random direction. So many leave a node's error uncertain by about a tenth.
constexpr size_t probe_runs = 48;
// How many patches the rounding of a node's weights is fitted to. Narrow ones cost little, so it takes more.
constexpr int64_t least_patches = 1200, most_patches = 16'000, patch_elements = 1 << 20;

double squared_norm(const Tensor& tensor) {
  double sum = 0;
  for (double value : tensor.values<float>()) sum += std::isfinite(value) ? value * value : 0;
  return sum;
}

Graph expanded(Graph graph) {
  infer_shapes(graph);
  return graph;
}

Graph smoothed(Graph graph, const SampleRuns& runs) {
  std::map<ValueId, ChannelSizes> sizes;
  runs.observe(graph, smoothable_tensors(graph),
               [&](ValueId id, const Tensor& tensor) { sizes[id].add(tensor); });
  for (const auto& [id, channels] : sizes) smooth(graph, id, channels);
  return graph;
}

class Tuning {
 public:
  Tuning(const Graph& graph, const SampleRuns& runs, const TuningHost& host)
      : runs_(runs),
        host_(host),
        float_time_(time_of(graph)),
        graph_(smoothed(graph, runs)),
        sized_(expanded(runs.at_usual_sizes(graph_))),
        tunables_(graph_) {}

  /// Fills in the report. Returns the tuned graph, or nothing if the model stays in float32.
  std::optional<Graph> run(TuningReport& report) {
    const std::optional<Trial> best = search(report);
    if (!best) {
      report.nodes = report_entries(graph_, tunables_, estimates_, tunables_.uniform(Lowering::float32));
      return std::nullopt;
    }
    report.nodes = report_entries(graph_, tunables_, estimates_, best->proposal.mix);
    report.error = best->error.on_set_aside();
    report.calibration_error = best->error.on_calibration();
    report.estimated_speedup = speedup_of(*best);
    Graph graph = in_mix(best->proposal.mix);
    set_tuning_notes(graph, reasons_for(graph_, tunables_, estimates_, best->proposal, report.tolerance));
    return graph;
  }

 private:
  Graph in_mix(const Mix& mix) { return lowered(graph_, tunables_, mix, calibration_); }
  Cost time_of(Graph graph) const {
    return host_.plan(runs_.at_usual_sizes(std::move(graph)))->agreement.cost;
  }
  double speedup_of(const Trial& trial) const {
    return static_cast<double>(float_time_) / static_cast<double>(trial.time);
  }

  void add_patches(NodeId id, const Tensor& input) {
    const Node& node = graph_.node(id);
    Patches& patches = calibration_.patches[{node.inputs[1], output_channel_axis(node)}];
    const Shape& weights = graph_.value(node.inputs[1]).facts.value.shape();
    const int64_t width =
        count_of(weights) / weights[output_channel_axis(node)] * node.attributes.integer("group", 1);
    const int64_t wanted = std::clamp(patch_elements / width, least_patches, most_patches);
    if (patches.count() >= 2 * wanted) return;
    patches.add(node, weights, input, divide_up(wanted, static_cast<int64_t>(runs_.calibration_count())),
                RandomStream(patches.count()).fork(node.name));
  }

  void calibrate() {
    std::map<ValueId, Histogram> histograms;
    runs_.observe(graph_, tunables_.roundable(), [&](ValueId id, const Tensor& tensor) {
      if (tunables_.range_owner(id) == id) histograms[id].add(tensor.values<float>());
      for (Use use : graph_.value(id).uses) {
        if (use.port == 0 && tunables_.has_weights(use.node)) add_patches(use.node, tensor);
      }
    });
    for (ValueId id : tunables_.roundable())
      calibration_.ranges[id] = histograms[tunables_.range_owner(id)].best_quantization();
  }

  void estimate_times() {
    for (Lowering lowering : all_lowerings) {
      const Mix mix = tunables_.uniform(lowering);
      if (lowering != Lowering::float32 && std::ranges::count(mix, lowering) == 0) continue;
      auto estimates =
          estimates_in(*host_.plan(runs_.at_usual_sizes(in_mix(mix))), lowering, sized_, tunables_);
      if (lowering == Lowering::float32 ||
          is_ever_faster(estimates, estimates_.at(Lowering::float32), tunables_))
        estimates_[lowering] = std::move(estimates);
    }
  }

  void probe_errors(bool follows_gradients) {
    Graph graph = expanded(graph_);
    std::map<ValueId, double> norms;
    runs_.observe(graph, judged_tensors(graph, tunables_, follows_gradients),
                  [&](ValueId id, const Tensor& tensor) {
                    norms[id] += squared_norm(tensor) / static_cast<double>(runs_.calibration_count());
                  });
    ErrorProbe probe =
        make_probe(std::move(graph), tunables_, estimates_, norms, follows_gradients, calibration_);
    const Reals squares = runs_.mean_squares(std::move(probe.graph), probe.subjects.size(), probe_runs);
    for (auto& [lowering, by_node] : estimates_) {
      for (Estimate& estimate : by_node) estimate.is_offered &= lowering == Lowering::float32;
    }
    for (size_t index = 0; const auto& [lowering, id] : probe.subjects) {
      Estimate& estimate = estimates_[lowering][id];
      estimate.squared_error = squares[index++];
      estimate.is_offered = std::isfinite(estimate.squared_error);
    }
  }

  void estimate_errors() {
    try {
      probe_errors(true);
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      host_.note(fmt::format("The model has no backward pass, so each node is judged by its own result ({}).",
                             error.what()));
      probe_errors(false);
    }
  }

  Trial measure(const Proposal& proposal) {
    Graph graph = in_mix(proposal.mix);
    Trial trial{proposal, time_of(graph), runs_.error_of(std::move(graph))};
    const TuningReport summary{.nodes = report_entries(graph_, tunables_, estimates_, proposal.mix)};
    host_.note(fmt::format("  {}: {:.2f}x, error {:.3g} (predicted {:.3g}, set aside {:.3g})",
                           summary.counts(), speedup_of(trial), trial.error.on_calibration(),
                           std::sqrt(proposal.predicted_squared_error), trial.error.on_set_aside()));
    return trial;
  }

  double least_error() const {
    double least = std::numeric_limits<double>::infinity();
    for (const auto& by_node : estimates_ | std::views::values | std::views::drop(1)) {
      for (NodeId id : tunables_.nodes()) {
        if (tunables_.has_weights(id) && by_node[id].is_offered)
          least = std::min(least, by_node[id].squared_error);
      }
    }
    return std::sqrt(least);
  }

  // Where it finds no mix, it gives the report a warning.
  std::optional<Trial> search(TuningReport& report) {
    if (tunables_.weighted_count() == 0) {
      report.warning =
          "nothing was lowered: the model has no float32 Conv, MatMul or Gemm by constant weights outside a "
          "subgraph";
      return std::nullopt;
    }
    host_.note(fmt::format("Calibrating the inputs of {} nodes with weights.", tunables_.weighted_count()));
    calibrate();
    host_.note("Rounding the weights, and planning the model in each precision.");
    estimate_times();
    calibration_.patches.clear();
    if (estimates_.size() > 1) {
      host_.note("Estimating the error that each node would add.");
      estimate_errors();
    }
    const PrecisionRound round(sized_, tunables_, estimates_, calibration_);
    const auto negotiate = [&](double price) {
      Mix mix = round.mix_of(host_.negotiate(sized_, round.candidates(price)));
      const double predicted = predicted_squared_error(mix, estimates_);
      return Proposal{price, std::move(mix), predicted};
    };
    if (is_all_float(negotiate(0).mix)) {
      report.warning =
          "nothing was lowered: on this processor no node of the model is faster in int8 or bfloat16 than in "
          "float32";
      return std::nullopt;
    }
    host_.note("Negotiating precisions, and measuring each mix:");
    auto best = MixSearch{
        report.tolerance, float_time_, negotiate, [&](const Proposal& proposal) {
          return measure(proposal);
        }}.run();
    if (!best) {
      report.warning = fmt::format(
          "only float32 holds a tolerance of {}, so nothing was lowered; the least error that lowering one "
          "node adds is about {:.2g}",
          report.tolerance, least_error());
    }
    return best;
  }

  const SampleRuns& runs_;
  const TuningHost& host_;
  Cost float_time_;
  /// The float model, smoothed; and that at the usual sizes, with its functions expanded.
  Graph graph_, sized_;
  Tunables tunables_;
  Calibration calibration_;
  Estimates estimates_;
};

}  // namespace

Tuned tune_model(const OnnxModel& original, const OnnxModel& upgraded, const std::vector<Sample>& samples,
                 double tolerance, const TuningHost& host) {
  const SampleRuns runs(original.graph, samples, host);
  if (upgraded.opset != original.opset) {
    constexpr double rounding = 1e-4;
    check<Unsupported>(runs.error_of(upgraded.graph).on_calibration() <= rounding,
                       "lowering needs opset {}, and ONNX's upgrade from opset {} changes this model's "
                       "outputs; export it again in a newer one",
                       upgraded.opset, original.opset);
  }
  TuningReport report{.tolerance = tolerance,
                      .samples = std::ssize(samples),
                      .samples_set_aside = static_cast<int64_t>(samples.size() - runs.calibration_count())};
  std::optional<Graph> tuned = Tuning(simplified(upgraded.graph), runs, host).run(report);
  if (tuned) return {{*std::move(tuned), upgraded.opset, upgraded.header}, std::move(report)};
  return {{simplified(original.graph), original.opset, original.header}, std::move(report)};
}

}  // namespace actorflow
