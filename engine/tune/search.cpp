#include "engine/tune/search.hpp"

#include <algorithm>
#include <cmath>

namespace actorflow {
namespace {

// The error on unseen samples may be this many times the tolerance.
constexpr double unseen_slack = 1.2;
// Trials aim a little under the tolerance, and one that comes this near it ends the search.
constexpr double aim = 0.98, near_enough = 0.96;
// More are only made while none has held.
constexpr int usual_trials = 6;
// The most that one trial moves the budget by.
constexpr double max_budget_factor = 16;

// The prices that are tried. At the lowest, the whole tolerance is worth a millionth of the model's time.
constexpr double lowest_price = 1e-6, highest_price = 1e4;
constexpr int price_levels = 1 << 12;

// The higher the price, the lower the predicted error, so the price that meets a budget is found by
// bisection.
class Prices {
 public:
  explicit Prices(const MixSearch& search) : search_(search) {}

  /// Null if even the highest price leaves more error.
  const Proposal* fastest_within(double budget) {
    int low = 0, high = price_levels;
    while (low < high) {
      const int middle = (low + high) / 2;
      if (at(middle).predicted_squared_error <= budget) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low == price_levels ? nullptr : &at(low);
  }

 private:
  const Proposal& at(int level) {
    if (const auto known = proposals_.find(level); known != proposals_.end()) return known->second;
    const double unit = static_cast<double>(search_.time) / (search_.tolerance * search_.tolerance);
    const double price = lowest_price * std::pow(highest_price / lowest_price, 1.0 * level / price_levels);
    return proposals_[level] = search_.negotiate(unit * price);
  }

  const MixSearch& search_;
  std::map<int, Proposal> proposals_;
};

}  // namespace

double Trial::excess(double tolerance) const {
  return std::max({error.on_calibration(), error.on_set_aside(), error.upper_bound() / unseen_slack}) /
         tolerance;
}

// The nodes' errors only roughly add up. So each trial's real error corrects the budget for the predicted
// one, which stays between the largest that held and the smallest that failed.
std::optional<Trial> MixSearch::run() const {
  Prices prices(*this);
  std::optional<Trial> best;
  std::set<Mix> tried;
  double budget = std::pow(aim * tolerance, 2), held = 0, failed = std::numeric_limits<double>::infinity();
  while (!best || std::ssize(tried) < usual_trials) {
    const Proposal* proposal = prices.fastest_within(budget);
    if (proposal == nullptr || is_all_float(proposal->mix) || !tried.insert(proposal->mix).second) {
      // Nothing is new within this budget, but something may be between it and the one that failed.
      if (std::isinf(failed) || budget >= near_enough * failed) break;
      held = budget;
      budget = std::sqrt(held * failed);
      continue;
    }
    Trial trial = measure(*proposal);
    const double excess = trial.excess(tolerance), predicted = proposal->predicted_squared_error;
    (excess <= 1 ? held : failed) = predicted;
    if (excess <= 1 && trial.time < (best ? best->time : time)) best = std::move(trial);
    if (excess <= 1 && excess >= near_enough) break;
    // Past the usual trials the steps are large, so that the search ends.
    const double most = std::ssize(tried) < usual_trials ? max_budget_factor : 0.5;
    budget = predicted * std::clamp(std::pow(aim / excess, 2), 1 / max_budget_factor, most);
    if (budget <= held || budget >= failed) budget = std::sqrt(held * failed);
  }
  return best;
}

}  // namespace actorflow
