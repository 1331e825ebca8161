// Puts the few things that cost the most time into words, each with what to try.
#include <cmath>

#include "engine/check.hpp"
#include "engine/graph/module_path.hpp"
#include "engine/profile/analysis.hpp"
#include "engine/trace/tracer.hpp"

namespace actorflow {
namespace {

constexpr size_t max_findings = 5;
constexpr double notable_share = 0.05;
// A layer or a stage stands out from its like by this much.
constexpr double uneven_ratio = 1.5;

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

class Findings {
 public:
  explicit Findings(const Profile& profile) : profile_(profile) {
    for (const StepProfile& step : profile.steps) {
      steps_ms_ += step.wall_ms;
      paths_ms_ += step.critical_path_ms;
    }
    for (const NodeProfile& node : profile.nodes) nodes_ms_ += node.busy_ms();
  }

  std::vector<std::string> list() {
    note_straggler();
    note_uneven_stages();
    for (const TimeProfile& use : profile_.time) note_loss(use);
    note_heaviest();
    note_odd_layer();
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
    return node_in_words(node.name, node.op, node.module) +
           (profile_.ranks.size() > 1 ? fmt::format(" on rank {}", node.rank) : "");
  }

  std::string longest_on(int64_t rank) const {
    const auto node = std::ranges::find(profile_.nodes, rank, &NodeProfile::rank);
    return node == profile_.nodes.end()
               ? ""
               : fmt::format(" Its longest is {}.", node_in_words(node->name, node->op, node->module));
  }

  // It comes first, since it explains the waiting that the others report.
  void note_straggler() {
    const auto rank = std::ranges::find(profile_.ranks, profile_.straggler, &RankProfile::rank);
    if (rank == profile_.ranks.end()) return;
    found_.push_back(
        {INFINITY,
         fmt::format(
             "Rank {0} is a straggler: it takes {1:.3f} ms longer than other ranks do for the same work, "
             "in a step of {2:.3f} ms.{3} Look for what else runs on its cores or its device. "
             "`--what-if rank:{0}={4:.2f}` shows what a cure would gain.",
             rank->rank, rank->behind_ms, profile_.step_ms, longest_on(rank->rank),
             rank->step_ms / std::max(rank->step_ms - rank->behind_ms, 0.01 * rank->step_ms))});
  }

  void note_uneven_stages() {
    if (profile_.ranks.size() < 2) return;
    const auto work_ms = [](const RankProfile& rank) { return rank.step_ms - rank.behind_ms; };
    const auto [least, most] = std::ranges::minmax(profile_.ranks, {}, work_ms);
    const double gap_ms = work_ms(most) - work_ms(least);
    const bool is_pipeline = std::ranges::count(profile_.operators, "Receive", &WorkProfile::name) != 0;
    if (!is_pipeline || work_ms(most) < uneven_ratio * work_ms(least) ||
        gap_ms < notable_share * profile_.step_ms)
      return;
    found_.push_back(
        {gap_ms * static_cast<double>(profile_.steps.size()),
         fmt::format(
             "The pipeline's stages are uneven: rank {} has {:.3f} ms of work in a step, and rank {} has "
             "{:.3f} ms. Try fewer stages, or a number that divides the layers.",
             most.rank, work_ms(most), least.rank, work_ms(least))});
  }

  std::string advice_on(std::string_view use) const {
    if (use == spent::mailboxes)
      return fmt::format(
          "With a thread for every ready node the steps would take {} of their time. If there are cores to "
          "spare, raise `--threads`; `--what-if workers={}` predicts the gain.",
          percent(paths_ms_ / std::max(steps_ms_, paths_ms_)), 2 * std::max<int64_t>(profile_.threads, 1));
    if (use == spent::planning) return "That is paid once for each load, so keep the model loaded.";
    if (use == spent::conversions) return "`actorflow explain` shows which edges differ in layout or type.";
    if (use == spent::dumps) return "Dump fewer tensors or iterations, or only their statistics.";
    if (use == spent::program) return "To fill that time, prepare the next inputs while a run is in flight.";
    if (use == spent::communication)
      return fmt::format(
          "Compute hid {} of the time that exchanges were in flight. Try a larger batch for each rank, or "
          "less "
          "tensor parallelism; `--what-if link=2` shows what faster links would gain.",
          percent(hidden_share()));
    if (use == TraceSpan::checkpoint) return "Write them less often.";
    if (use == TraceSpan::evaluation) return "Evaluate less often, or on fewer samples.";
    return "The steps waited for it, so try doing it ahead of them.";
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
    // More threads would gain nothing where those that there are keep the steps to their critical paths.
    if (use.name == spent::mailboxes && (paths_ms_ == 0 || paths_ms_ > (1 - notable_share) * steps_ms_))
      return;
    found_.push_back(
        {use.wall_ms,
         fmt::format("{} of the time ({:.3f} ms) went to {}{}. {}", percent(use.share), use.wall_ms,
                     use.name == spent::program ? "the " : "", use.name, advice_on(use.name))});
  }

  void note_heaviest() {
    if (paths_ms_ <= 0 || profile_.nodes.empty()) return;
    const WorkProfile& op = *std::ranges::max_element(profile_.operators, {}, &WorkProfile::critical_ms);
    const NodeProfile& node = *std::ranges::max_element(profile_.nodes, {}, [&](const NodeProfile& one) {
      return std::pair(one.op == op.name, one.critical_ms);
    });
    const std::string rate = op.gflops >= 1 ? fmt::format(", at {:.0f} GFLOP/s", op.gflops) : "";
    const bool can_be_tuned = (op.name == "MatMul" || op.name == "Gemm" || op.name == "Conv") &&
                              profile_.phases.empty() && !profile_.is_virtual;
    found_.push_back(
        {op.critical_ms,
         fmt::format("{0} nodes make up {1} of the steps' critical paths{2}. The longest of them is {3}, "
                     "with {4}. {5}`--what-if op:{0}=2` shows what twice the speed would gain.",
                     op.name, percent(op.critical_ms / paths_ms_), rate, name_of(node),
                     percent(node.critical_ms / paths_ms_),
                     can_be_tuned ? "`actorflow tune` tries int8 and bfloat16, and " : "")});
  }

  // Of the rows that have most of the excess, the innermost says best where it is. Only what recurs in most
  // firings counts, since a stall is no fault of a kernel.
  void note_odd_layer() {
    const auto excess_ms = [](const ModuleProfile& row) {
      return row.repeats >= 3 && row.slowest_steady >= uneven_ratio &&
                     row.slowest_ms >= uneven_ratio * row.median_ms
                 ? std::min(row.slowest_ms - row.median_ms, (row.slowest_steady - 1) * row.median_ms)
                 : 0;
    };
    double most_ms = 0;
    for (const ModuleProfile& row : profile_.modules) most_ms = std::max(most_ms, excess_ms(row));
    const ModuleProfile* odd = nullptr;
    for (const ModuleProfile& row : profile_.modules) {
      if (excess_ms(row) > 0.8 * most_ms && (odd == nullptr || row.depth > odd->depth)) odd = &row;
    }
    if (odd == nullptr || most_ms < notable_share * nodes_ms_) return;
    const std::string cause =
        odd->slowest_work >= uneven_ratio
            ? fmt::format("It does {:.1f} times the arithmetic, so check its sizes.", odd->slowest_work)
            : "Its arithmetic does not explain that, so compare its kernels with the others' in `actorflow "
              "explain`.";
    found_.push_back(
        {most_ms / nodes_ms_ * steps_ms_,
         fmt::format("{} took {:.3f} ms, against a median of {:.3f} ms for the {} of {}. {}", odd->slowest,
                     odd->slowest_ms, odd->median_ms, odd->repeats, odd->name, cause)});
  }

  // The micro-batches of one step queue by design.
  void note_queueing() {
    if (profile_.queued_ms <= notable_share * steps_ms_ || profile_.queued_ms > steps_ms_ ||
        profile_.ranks.size() > 1 || !profile_.phases.empty())
      return;
    const double share = profile_.queued_ms / steps_ms_;
    found_.push_back({share * profile_.wall_ms,
                      fmt::format("Runs spent {} of their time queueing for a lane, so they came faster than "
                                  "they were served. If threads were idle, load the model with more lanes.",
                                  percent(share))});
  }

  void note_slow_steps() {
    int64_t count = 0;
    double excess_ms = 0;
    const StepProfile* slowest = nullptr;
    for (const StepProfile& step : profile_.steps) {
      if (!step.is_slow) continue;
      ++count;
      excess_ms += step.wall_ms - step.usual_ms;
      if (slowest == nullptr || step.wall_ms > slowest->wall_ms) slowest = &step;
    }
    if (slowest == nullptr) return;
    found_.push_back(
        {excess_ms,
         fmt::format(
             "{} of the {} steps {} slow. Step {} took {:.3f} ms against a median of {:.3f} ms: {}. {}",
             count, profile_.steps.size(), count == 1 ? "is" : "are", slowest->step, slowest->wall_ms,
             slowest->usual_ms, slowest->cause, slowest->remedy)});
  }

  void note_portable_kernels() {
    const auto portable = std::ranges::find(profile_.providers, "portable", &WorkProfile::name);
    if (portable == profile_.providers.end() || portable->share < 4 * notable_share) return;
    found_.push_back(
        {portable->critical_ms / 2,
         fmt::format("{} of the nodes' time is in portable kernels, which are not tuned. The longest is {}. "
                     "`actorflow explain --node` says why no other kernel took it.",
                     percent(portable->share),
                     name_of(*std::ranges::find(profile_.nodes, "portable", &NodeProfile::provider)))});
  }

  const Profile& profile_;
  double steps_ms_ = 0, paths_ms_ = 0, nodes_ms_ = 0;
  std::vector<Finding> found_;
};

}  // namespace

std::vector<std::string> find_what_matters(const Profile& profile) { return Findings(profile).list(); }

}  // namespace actorflow
