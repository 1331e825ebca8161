#include "engine/collective/local_transport.hpp"

#include <algorithm>
#include <utility>

#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

using Members = std::vector<Exchange>;

void sum(const Members& members, size_t port, int64_t first, int64_t count,
         std::span<std::byte* const> results) {
  const DType dtype = members[0].inputs[port].dtype();
  std::vector<const std::byte*> terms;
  for (const Exchange& member : members)
    terms.push_back(member.inputs[port].bytes() + first * size_of(dtype));
  sum_in_order(dtype, count, terms, results);
}

void all_reduce(const Members& members, size_t port) {
  std::vector<std::byte*> results;
  for (const Exchange& member : members) results.push_back(member.outputs[port].bytes());
  sum(members, port, 0, members[0].inputs[port].stored_count(), results);
}

// Fills the output of the member at `slot`.
void deliver(const Members& members, size_t port, int64_t slot) {
  const Tensor& output = members[slot].outputs[port];
  const Tensor& first = members[0].inputs[port];
  const CollectiveRow& row = row_of(members[0].group->kind);
  if (row.sums) {
    const int64_t start = std::min(slot * output.count(), first.count()),
                  count = std::min(output.count(), first.count() - start);
    if (count < output.count()) output.fill_with_zeros();
    sum(members, port, start, count, std::array{output.bytes()});
  } else if (row.scatters || !row.has_root) {
    const int64_t part = first.byte_size() / (row.scatters ? std::ssize(members) : 1);
    const int64_t senders = row.has_root ? 1 : std::ssize(members);
    for (int64_t other = 0; other < senders && other * part < output.byte_size(); ++other) {
      const std::byte* from = members[other].inputs[port].bytes() + (row.scatters ? slot * part : 0);
      std::byte* to = output.bytes() + other * part;
      if (from != to) std::copy_n(from, std::min(part, output.byte_size() - other * part), to);
    }
  } else if (output.bytes() != first.bytes()) {
    output.copy_from(first);
  }
}

std::exception_ptr carry_out(const Members& members) try {
  std::vector<Arrival> arrivals(members.size());
  std::ranges::transform(members, arrivals.begin(), arrival_of);
  if (std::exception_ptr fault = find_fault(*members[0].group, arrivals)) return fault;
  for (size_t port = 0; port < members[0].inputs.size(); ++port) {
    if (row_of(members[0].group->kind).shares_sum()) {
      all_reduce(members, port);
      continue;
    }
    for (int64_t slot = 0; slot < std::ssize(members); ++slot) {
      if (!members[slot].outputs.empty()) deliver(members, port, slot);
    }
  }
  return nullptr;
} catch (...) {
  return std::current_exception();
}

}  // namespace

void LocalTransport::Meeting::answer(const std::exception_ptr& outcome) {
  for (Exchange& slot : slots) {
    if (slot.done) std::exchange(slot.done, nullptr)(outcome);
  }
}

void LocalTransport::start(Exchange exchange) {
  const std::shared_ptr<const CollectiveGroup> group = exchange.group;
  const auto entry = meetings_.try_emplace({exchange.step, exchange.micro_batch, group->label}).first;
  Meeting& meeting = entry->second;
  meeting.slots.resize(group->members.size());
  meeting.last_arrival = now_ns();
  const size_t slot = group->slot_of(exchange.rank);
  const bool is_last = ++meeting.arrived == meeting.slots.size();
  if (group->kind == CollectiveKind::transfer && slot == 0 && !is_last) leave_copy(exchange);
  meeting.slots[slot] = std::move(exchange);

  if (meeting.error || is_last) meeting.answer(meeting.error ? meeting.error : carry_out(meeting.slots));
  if (is_last) meetings_.erase(entry);
}

void LocalTransport::expire(double seconds) {
  for (auto& [key, meeting] : meetings_) {
    const auto first =
        std::ranges::find_if(meeting.slots, [](const Exchange& slot) { return slot.done != nullptr; });
    if (first == meeting.slots.end() || static_cast<double>(now_ns() - meeting.last_arrival) < seconds * 1e9)
      continue;
    std::vector<int> waiting, missing;
    for (size_t slot = 0; slot < meeting.slots.size(); ++slot)
      (meeting.slots[slot].group ? waiting : missing).push_back(first->group->members[slot]);
    meeting.error = overdue(*first, waiting, missing, seconds);
    meeting.answer(meeting.error);
  }
}

}  // namespace actorflow
