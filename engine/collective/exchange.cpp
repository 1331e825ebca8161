#include "engine/collective/exchange.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/check.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

std::string ranks_text(const std::vector<int>& ranks) {
  constexpr size_t shown = 8;
  const std::string more = ranks.size() > shown ? fmt::format(" and {} more", ranks.size() - shown) : "";
  return fmt::format("rank{} {}{}", ranks.size() == 1 ? "" : "s",
                     fmt::join(std::span(ranks).first(std::min(shown, ranks.size())), ", "), more);
}

std::exception_ptr error_saying(const std::string& message) {
  return std::make_exception_ptr(Abandoned(message));
}

// A block at a time, so that each term and each result crosses the memory bus once.
template <class T>
void sum_blocks(int64_t count, std::span<const std::byte* const> terms, std::span<std::byte* const> results) {
  static constexpr int64_t longest = 2048;
  // The processor reads ahead in a few terms at once, if it visits each often. Many need long runs.
  const int64_t block = terms.size() <= 16 ? 128 : longest;
  const double block_ns =
      0.15 * static_cast<double>(block) * static_cast<double>(terms.size() + results.size());
  parallel_for(divide_up(count, block), block_ns, [&](int64_t begin, int64_t end) {
    std::array<T, longest> sums;
    for (int64_t at = begin * block; at < std::min(end * block, count); at += block) {
      const int64_t length = std::min(block, count - at);
      std::copy_n(reinterpret_cast<const T*>(terms[0]) + at, length, sums.data());
      for (const std::byte* term : terms.subspan(1))
        vector_loop(length, [to = sums.data(), from = reinterpret_cast<const T*>(term) + at](int64_t i) {
          to[i] += from[i];
        });
      for (std::byte* result : results) std::copy_n(sums.data(), length, reinterpret_cast<T*>(result) + at);
    }
  });
}

}  // namespace

CollectiveGroup::CollectiveGroup(CollectiveKind kind, std::string name, std::vector<int> members)
    : kind(kind),
      name(std::move(name)),
      members(std::move(members)),
      label(fmt::format("{} @{}", this->name, fmt::join(this->members, ","))) {}

size_t CollectiveGroup::slot_of(int rank) const { return std::ranges::find(members, rank) - members.begin(); }

std::string format_as(const CollectiveGroup& group) { return fmt::format("{} '{}'", group.kind, group.name); }

std::exception_ptr abandoned(const CollectiveGroup& group, int culprit, const std::exception_ptr& cause,
                             const std::vector<int>& waiting) {
  try {
    std::rethrow_exception(cause);
  } catch (const Abandoned&) {
    return cause;
  } catch (const std::exception& error) {
    return error_saying(fmt::format("rank {}: {}; that left {} waiting for rank {} in {}", culprit,
                                    error.what(), ranks_text(waiting), culprit, group));
  }
}

std::exception_ptr overdue(const Exchange& exchange, const std::vector<int>& waiting,
                           const std::vector<int>& missing, double seconds) {
  return error_saying(fmt::format("{} waited over {} s for {} in {} at step {}", ranks_text(waiting), seconds,
                                  ranks_text(missing), *exchange.group, exchange.step));
}

Arrival arrival_of(const Exchange& exchange) {
  std::string text(format_as(exchange.group->kind));
  const CollectiveRow& row = row_of(exchange.group->kind);
  const bool goes_by_inputs = exchange.outputs.empty() || (row.sums && row.scatters);
  for (const Tensor& tensor : goes_by_inputs ? exchange.inputs : exchange.outputs) {
    fmt::format_to(std::back_inserter(text), " {}[{}]", tensor.dtype(), tensor.stored_count());
    if (!tensor.layout().is_default()) text += format_as(tensor.layout());
  }
  return {exchange.rank, std::move(text), exchange.error};
}

std::exception_ptr find_fault(const CollectiveGroup& group, const std::vector<Arrival>& arrivals) {
  std::vector<int> waiting;
  for (const Arrival& arrival : arrivals) {
    if (!arrival.error) waiting.push_back(arrival.rank);
  }
  const Arrival& first = arrivals[0];
  for (const Arrival& arrival : arrivals) {
    if (arrival.error)
      return waiting.empty() ? arrival.error : abandoned(group, arrival.rank, arrival.error, waiting);
  }
  for (const Arrival& other : arrivals) {
    if (other.signature == first.signature) continue;
    return error_saying(
        fmt::format("the ranks do not match in '{}': rank {} waits with {}, and rank {} with {}", group.name,
                    first.rank, first.signature, other.rank, other.signature));
  }
  return nullptr;
}

void leave_copy(Exchange& sender) {
  try {
    for (Tensor& input : sender.inputs) input = input.clone();
  } catch (...) {
    sender.error = std::current_exception();
  }
  std::exchange(sender.done, nullptr)(sender.error);
}

void sum_in_order(DType dtype, int64_t count, std::span<const std::byte* const> terms,
                  std::span<std::byte* const> results) {
  dispatch<dtypes::floats | DTypeSet{DType::int32, DType::int64}>(
      dtype, [&]<class T>() { sum_blocks<T>(count, terms, results); });
}

}  // namespace actorflow
