#include "api/step_log.hpp"

#include <fmt/format.h>

#include <charconv>
#include <fstream>

namespace actorflow {
namespace {

constexpr std::string_view csv_header =
    "step,loss,learning_rate,gradient_norm,loss_scale,skipped,step_ms,eval_loss,eval_accuracy";

// A last line with no end is one that a killed job was writing.
std::string rows_before(const std::filesystem::path& path, uint64_t first_step) {
  if (!std::filesystem::is_regular_file(path)) return {};
  std::ifstream file(path);
  std::string line, rows;
  if (!std::getline(file, line) || line != csv_header) return {};
  for (uint64_t step = 0; std::getline(file, line) && !file.eof();) {
    if (std::from_chars(line.data(), line.data() + line.size(), step).ec == std::errc{} && step < first_step)
      rows += line + '\n';
  }
  return rows;
}

std::string cell(std::optional<double> value) { return value ? fmt::format("{}", *value) : ""; }

}  // namespace

StepLog::StepLog(const std::filesystem::path& path, uint64_t first_step) : file_(path, OutputKind::trace) {
  file_.write(fmt::format("{}\n{}", csv_header, rows_before(path, first_step)));
  file_.publish();
}

void StepLog::add(const StepReport& report, double milliseconds,
                  const std::optional<Evaluation>& evaluation) {
  file_.write(fmt::format("{},{},{},{},{},{:d},{:.3f},{},{}\n", report.step, report.loss,
                          report.learning_rate, cell(report.gradient_norm), report.loss_scale,
                          report.is_skipped, milliseconds, evaluation ? cell(evaluation->loss) : "",
                          evaluation ? cell(evaluation->accuracy) : ""));
}

}  // namespace actorflow
