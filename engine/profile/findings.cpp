// Puts the few things that cost the most time into words.
#include <cmath>

#include "engine/check.hpp"
#include "engine/profile/analysis.hpp"
#include "engine/trace/tracer.hpp"

namespace actorflow {
namespace {

constexpr size_t max_findings = 5;
constexpr double notable_share = 0.05;

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

class Findings {
 public:
  explicit Findings(const Profile& profile) : profile_(profile) {
    for (const StepProfile& step : profile.steps) {
      steps_ms_ += step.wall_ms;
      paths_ms_ += step.critical_path_ms;
    }
  }

  std::vector<std::string> list() {
    note_straggler();
    for (const TimeProfile& use : profile_.time) note_loss(use);
    note_heaviest();
    note_queueing();
    note_slow_steps();
    note_portable_kernels();
    std::ranges::stable_sort(found_, std::greater(), &Finding::ms);
    std::vector<std::string> texts;
    for (Finding& finding : found_) {
      if (texts.size() < max_findings) texts.push_back(std::move(finding.text));
    }
    return texts;
  }

 private:
  struct Finding {
    double ms;
    std::string text;
  };

  std::string name_of(const NodeProfile& node) const {
    return fmt::format("'{}' ({}){}", node.name, node.op,
                       profile_.ranks.size() > 1 ? fmt::format(" on rank {}", node.rank) : "");
  }

  // It comes first, since it explains the waiting that the others report.
  void note_straggler() {
    const auto rank = std::ranges::find(profile_.ranks, profile_.straggler, &RankProfile::rank);
    if (rank == profile_.ranks.end()) return;
    std::string text = fmt::format(
        "Rank {} is a straggler: it takes {:.3f} ms longer than the other ranks in a step of {:.3f} ms.",
        rank->rank, rank->behind_ms, profile_.step_ms);
    if (const auto node = std::ranges::find(profile_.nodes, rank->rank, &NodeProfile::rank);
        node != profile_.nodes.end())
      text += fmt::format(" Its longest node is '{}' ({}).", node->name, node->op);
    found_.push_back({INFINITY, text});
  }

  std::string advice_on(std::string_view use) const {
    if (use == spent::mailboxes)
      return fmt::format(
          "Nodes were ready and had none. With enough threads the steps would take {} of their time.",
          percent(paths_ms_ / std::max(steps_ms_, paths_ms_)));
    if (use == spent::planning) return "That is paid once, when a model is loaded.";
    if (use == spent::conversions) return "`actorflow explain` shows which edges differ in layout or type.";
    if (use == spent::dumps) return "Dump fewer tensors or iterations, or only their statistics.";
    if (use == spent::program) return "The engine had nothing to do meanwhile.";
    if (use == spent::communication)
      return fmt::format("Compute hid {} of the time that exchanges were in flight.",
                         percent(hidden_share()));
    if (use == TraceSpan::checkpoint) return "Write them less often.";
    return "The steps waited for it.";
  }

  double hidden_share() const {
    double flying = 0, hidden = 0;
    for (const RankProfile& rank : profile_.ranks) {
      flying += rank.communication_ms;
      hidden += rank.overlap_ms;
    }
    return flying > 0 ? hidden / flying : 0;
  }

  void note_loss(const TimeProfile& use) {
    if (use.share < notable_share || use.name == spent::compute || use.name == spent::supervision ||
        use.name == spent::queueing)
      return;
    if (use.name == spent::mailboxes && paths_ms_ == 0) return;
    found_.push_back(
        {use.wall_ms,
         fmt::format("{} of the time ({:.3f} ms) went to {}{}. {}", percent(use.share), use.wall_ms,
                     use.name == spent::program ? "the " : "", use.name, advice_on(use.name))});
  }

  void note_heaviest() {
    if (paths_ms_ <= 0 || profile_.nodes.empty()) return;
    const WorkProfile& op = *std::ranges::max_element(profile_.operators, {}, &WorkProfile::critical_ms);
    const NodeProfile& node = *std::ranges::max_element(profile_.nodes, {}, &WorkProfile::critical_ms);
    const std::string rate = op.gflops >= 1 ? fmt::format(", at {:.0f} GFLOP/s", op.gflops) : "";
    const std::string of_node =
        fmt::format("{}, with {}", name_of(node), percent(node.critical_ms / paths_ms_));
    found_.push_back(
        {op.critical_ms,
         fmt::format("{} nodes make up {} of the steps' critical paths{}. The longest node on them is {}.",
                     op.name, percent(op.critical_ms / paths_ms_), rate, of_node)});
  }

  // The micro-batches of one step queue by design.
  void note_queueing() {
    if (profile_.queued_ms <= notable_share * steps_ms_ || profile_.queued_ms > steps_ms_ ||
        profile_.ranks.size() > 1)
      return;
    const double share = profile_.queued_ms / steps_ms_;
    found_.push_back(
        {share * profile_.wall_ms,
         fmt::format(
             "Runs spent {} of their time queueing for a lane, so they came faster than they were served.",
             percent(share))});
  }

  void note_slow_steps() {
    int64_t count = 0;
    double excess_ms = 0;
    const StepProfile* slowest = nullptr;
    for (const StepProfile& step : profile_.steps) {
      if (!step.is_slow) continue;
      ++count;
      excess_ms += step.wall_ms - profile_.step_ms;
      if (slowest == nullptr || step.wall_ms > slowest->wall_ms) slowest = &step;
    }
    if (slowest == nullptr) return;
    found_.push_back(
        {excess_ms,
         fmt::format("{} of the {} steps {} slow. Step {} took {:.3f} ms against a median of {:.3f} ms: {}.",
                     count, profile_.steps.size(), count == 1 ? "is" : "are", slowest->step, slowest->wall_ms,
                     profile_.step_ms, slowest->cause)});
  }

  void note_portable_kernels() {
    const auto portable = std::ranges::find(profile_.providers, "portable", &WorkProfile::name);
    if (portable == profile_.providers.end() || portable->share < 4 * notable_share) return;
    found_.push_back(
        {portable->critical_ms / 2,
         fmt::format("{} of the nodes' time is in portable kernels, which are not tuned. The longest is {}.",
                     percent(portable->share),
                     name_of(*std::ranges::find(profile_.nodes, "portable", &NodeProfile::provider)))});
  }

  const Profile& profile_;
  double steps_ms_ = 0, paths_ms_ = 0;
  std::vector<Finding> found_;
};

}  // namespace

std::vector<std::string> find_what_matters(const Profile& profile) { return Findings(profile).list(); }

}  // namespace actorflow
