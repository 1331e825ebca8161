#include <nlohmann/json.hpp>

#include "engine/check.hpp"
#include "engine/cluster/prediction.hpp"

namespace actorflow {
namespace {

using Json = nlohmann::ordered_json;

std::string size_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return bytes >= 1 << 30 ? fmt::format("{:.2f} GiB", size / (1 << 30))
                          : fmt::format("{:.2f} MiB", size / (1 << 20));
}

std::string time_text(double ms) {
  return ms >= 100 ? fmt::format("{:.1f} ms", ms) : fmt::format("{:.3f} ms", ms);
}

std::string stage_table(const Prediction& prediction) {
  constexpr auto line = "{:>5}{:>14}{:>14}{:>14}{:>14}{:>14}{:>14}\n";
  std::string text =
      fmt::format(line, "Stage", "Compute", "Weights", "Gradients", "Optimiser", "Activations", "Peak");
  for (int index = 0; const StagePrediction& stage : prediction.stages) {
    text += fmt::format(line, index++, time_text(stage.compute_ms), size_text(stage.weight_bytes),
                        size_text(stage.gradient_bytes), size_text(stage.optimizer_bytes),
                        size_text(stage.activation_bytes), size_text(stage.peak_memory_bytes()));
  }
  return text;
}

}  // namespace

std::string format_as(const Prediction& prediction) {
  std::string text = fmt::format("Layout: {} (data-parallel: {}, micro-batches: {})\n", prediction.layout,
                                 prediction.layout.data(), prediction.micro_batches);
  text += fmt::format("Step: {}, or {:.1f} samples a second\n", time_text(prediction.step_ms),
                      prediction.samples_per_second());
  for (const auto& [name, ms] : {std::pair{"compute", prediction.compute_ms},
                                 {"exposed communication", prediction.exposed_communication_ms},
                                 {"bubble", prediction.bubble_ms}})
    text += fmt::format("  {:<22}{:>14}{:>7.1f}%\n", name, time_text(ms), 100 * ms / prediction.step_ms);
  text += fmt::format("Communication, hidden or not: {}\n", time_text(prediction.communication_ms));
  text += fmt::format("Utilisation: {:.1f}% of the devices' peak\n\n", 100 * prediction.utilisation);
  return text + stage_table(prediction) +
         fmt::format("\nPeak memory: {} a rank, which {} in {}.", size_text(prediction.peak_memory_bytes()),
                     prediction.fits() ? "fits" : "does not fit", size_text(prediction.memory_bytes));
}

std::string ranking(const std::vector<Prediction>& predictions) {
  constexpr auto line = "{:>14}{:>13}{:>9}{:>8}{:>14}  {}";
  const auto percent = [](double part) { return fmt::format("{:.1f}%", 100 * part); };
  std::string text = fmt::format(line, "Step", "Utilisation", "Exposed", "Bubble", "Peak memory", "Layout");
  for (const Prediction& one : predictions) {
    text += '\n' + fmt::format(line, time_text(one.step_ms), percent(one.utilisation),
                               percent(one.exposed_communication_ms / one.step_ms),
                               percent(one.bubble_ms / one.step_ms), size_text(one.peak_memory_bytes()),
                               one.layout);
  }
  return text;
}

std::string to_json(const Prediction& prediction) {
  Json stages = Json::array();
  for (const StagePrediction& stage : prediction.stages) {
    stages.push_back({{"compute_ms", stage.compute_ms},
                      {"peak_memory_bytes", stage.peak_memory_bytes()},
                      {"weight_bytes", stage.weight_bytes},
                      {"gradient_bytes", stage.gradient_bytes},
                      {"optimizer_bytes", stage.optimizer_bytes},
                      {"activation_bytes", stage.activation_bytes}});
  }
  const ParallelLayout& layout = prediction.layout;
  return Json{{"step_ms", prediction.step_ms},
              {"compute_ms", prediction.compute_ms},
              {"exposed_communication_ms", prediction.exposed_communication_ms},
              {"bubble_ms", prediction.bubble_ms},
              {"communication_ms", prediction.communication_ms},
              {"utilisation", prediction.utilisation},
              {"samples_per_second", prediction.samples_per_second()},
              {"peak_memory_bytes", prediction.peak_memory_bytes()},
              {"memory_bytes", prediction.memory_bytes},
              {"fits", prediction.fits()},
              {"layout",
               {{"ranks", layout.ranks},
                {"tensor", layout.tensor},
                {"pipeline", layout.pipeline},
                {"micro_batch", layout.micro_batch},
                {"shard_optimizer", layout.shard_optimizer},
                {"recompute", layout.recompute},
                {"devices_per_host", layout.devices_per_host}}},
              {"micro_batches", prediction.micro_batches},
              {"simulated_ranks", prediction.simulated_ranks},
              {"stages", stages}}
      .dump(2);
}

}  // namespace actorflow
