#include "engine/check.hpp"
#include "engine/cluster/figures.hpp"
#include "engine/cluster/prediction.hpp"
#include "engine/options/train_options.hpp"

namespace actorflow {
namespace {

using figures::Json;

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

std::string memory_text(const Prediction& prediction) {
  const int64_t headroom = prediction.headroom_bytes();
  return fmt::format(
      "Peak memory: {} a rank, and {} for the allocator and the framework.\nThat {} in {}, {}.",
      size_text(prediction.peak_memory_bytes()), size_text(prediction.overhead_bytes),
      prediction.fits() ? "fits" : "does not fit", size_text(prediction.memory_bytes),
      prediction.fits() ? fmt::format("with {} of headroom", size_text(headroom))
                        : fmt::format("by {}", size_text(-headroom)));
}

std::string checks_text(const Prediction& prediction) {
  return check_text("Cluster", prediction.cluster_checked) + '\n' +
         check_text("Stack", prediction.stack_checked);
}

Json null_if_empty(const std::string& text) { return text.empty() ? Json() : Json(text); }

// By the keywords of the Python package.
Json json_of(const ParallelLayout& layout) {
  Json object;
  for_each_layout_option(layout,
                         [&](const auto& value, const OptionRow& row) { object[row.keyword] = value; });
  return object;
}

}  // namespace

std::string check_text(std::string_view file, const std::string& checked) {
  return checked.empty() ? fmt::format("{}: unchecked against measurements.", file)
                         : fmt::format("{}: checked against {}.", file, checked);
}

std::string format_as(const Prediction& prediction) {
  std::string text = fmt::format("Layout: {} (data-parallel: {}, micro-batches: {})\n", prediction.layout,
                                 prediction.layout.data(), prediction.micro_batches);
  text += fmt::format("Step: {}, or {:.1f} samples a second\n", time_text(prediction.step_ms),
                      prediction.samples_per_second());
  if (prediction.sequence > 0) {
    text += fmt::format("Tokens: {:.0f} a second for each GPU, in sequences of {}\n",
                        prediction.tokens_per_second_per_gpu(), prediction.sequence);
  }
  for (const auto& [name, ms] : {std::pair{"compute", prediction.compute_ms},
                                 {"exposed communication", prediction.exposed_communication_ms},
                                 {"bubble", prediction.bubble_ms}})
    text += fmt::format("  {:<22}{:>14}{:>7.1f}%\n", name, time_text(ms), 100 * ms / prediction.step_ms);
  text += fmt::format("Communication, hidden or not: {}\n", time_text(prediction.communication_ms));
  text += fmt::format("Utilisation: {:.1f}% of the devices' peak\n\n", 100 * prediction.utilisation);
  return fmt::format("{}{}\n{}\n\n{}", text, stage_table(prediction), memory_text(prediction),
                     checks_text(prediction));
}

std::string ranking(const std::vector<Prediction>& predictions) {
  constexpr auto line = "{:>12}{:>15}{:>13}{:>9}{:>8}{:>13}{:>13}  {}\n";
  const auto percent = [](double part) { return fmt::format("{:.1f}%", 100 * part); };
  const bool has_tokens = predictions.front().sequence > 0;
  std::string text = fmt::format(line, "Step", has_tokens ? "Tokens/s/GPU" : "Samples/s/GPU", "Utilisation",
                                 "Exposed", "Bubble", "Peak memory", "Headroom", "Layout");
  for (const Prediction& one : predictions) {
    const double rate =
        has_tokens ? one.tokens_per_second_per_gpu() : one.samples_per_second() / one.layout.ranks;
    text +=
        fmt::format(line, time_text(one.step_ms), fmt::format("{:.1f}", rate), percent(one.utilisation),
                    percent(one.exposed_communication_ms / one.step_ms), percent(one.bubble_ms / one.step_ms),
                    size_text(one.peak_memory_bytes()), size_text(one.headroom_bytes()), one.layout);
  }
  return text + '\n' + checks_text(predictions.front());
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
  return Json{{"step_ms", prediction.step_ms},
              {"compute_ms", prediction.compute_ms},
              {"exposed_communication_ms", prediction.exposed_communication_ms},
              {"bubble_ms", prediction.bubble_ms},
              {"communication_ms", prediction.communication_ms},
              {"utilisation", prediction.utilisation},
              {"samples_per_second", prediction.samples_per_second()},
              {"tokens_per_second_per_gpu",
               prediction.sequence > 0 ? Json(prediction.tokens_per_second_per_gpu()) : Json()},
              {"peak_memory_bytes", prediction.peak_memory_bytes()},
              {"overhead_bytes", prediction.overhead_bytes},
              {"headroom_bytes", prediction.headroom_bytes()},
              {"memory_bytes", prediction.memory_bytes},
              {"fits", prediction.fits()},
              {"layout", json_of(prediction.layout)},
              {"flags", format_as(prediction.layout)},
              {"micro_batches", prediction.micro_batches},
              {"simulated_ranks", prediction.simulated_ranks},
              {"stages", stages},
              {"checked",
               {{"cluster", null_if_empty(prediction.cluster_checked)},
                {"stack", null_if_empty(prediction.stack_checked)}}}}
      .dump(2);
}

}  // namespace actorflow
