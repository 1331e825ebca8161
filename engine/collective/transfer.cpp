#include "engine/collective/transfer.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

// MPI counts in 32 bits.
constexpr size_t max_message_bytes = size_t{1} << 30;

// What there is of a range of a tensor's stored elements.
std::span<std::byte> range_of(const Tensor& tensor, int64_t first, int64_t count) {
  const int64_t begin = std::min(first, tensor.stored_count()),
                end = std::min(first + count, tensor.stored_count());
  return {tensor.bytes() + begin * size_of(tensor.dtype()),
          static_cast<size_t>((end - begin) * size_of(tensor.dtype()))};
}

}  // namespace

Transfer::Transfer(ProcessLink& link, const Exchange& exchange, std::vector<int> tags)
    : link_(link),
      exchange_(exchange),
      tags_(std::move(tags)),
      slot_(exchange.group->slot_of(exchange.rank)),
      last_progress_ns_(now_ns()) {
  if (row_of(exchange.group->kind).sums) {
    cut_slices();
    collect_terms();
    return;
  }
  for (size_t port = 0; port < std::max(exchange.inputs.size(), exchange.outputs.size()); ++port)
    move_parts(port);
}

bool Transfer::advance() {
  const size_t before = messages_.size();
  while (!messages_.empty() && link_.is_done(messages_.back().request)) messages_.pop_back();
  if (messages_.size() < before) last_progress_ns_ = now_ns();
  if (!messages_.empty() || slices_.empty()) return messages_.empty();
  add_terms();
  if (row_of(exchange_.group->kind).shares_sum()) share_sums();
  slices_.clear();
  return advance();
}

std::vector<int> Transfer::stalled_by(double seconds) {
  if (std::erase_if(messages_, [&](const Message& message) { return link_.is_done(message.request); }) > 0)
    last_progress_ns_ = now_ns();
  if (static_cast<double>(now_ns() - last_progress_ns_) < seconds * 1e9) return {};
  std::set<int> ranks;
  for (const Message& message : messages_) ranks.insert(message.rank);
  return {ranks.begin(), ranks.end()};
}

// An all-reduce cuts all its tensors as one list, so that a small tensor travels whole.
void Transfer::cut_slices() {
  int64_t total = 0, before = 0;
  for (const Tensor& input : exchange_.inputs) total += input.stored_count();
  const bool scatters = row_of(exchange_.group->kind).scatters;
  for (size_t port = 0; port < exchange_.inputs.size(); ++port) {
    const int64_t count = exchange_.inputs[port].stored_count();
    const int64_t length = scatters ? exchange_.outputs[port].count() : divide_up(total, std::ssize(tags_));
    for (int64_t first = 0; first < count; first += slices_.back().count)
      slices_.push_back({port, first, std::min(count - first, length - (before + first) % length),
                         static_cast<size_t>((before + first) / length)});
    if (scatters) {
      exchange_.outputs[port].fill_with_zeros();
    } else {
      before += count;
    }
  }
}

void Transfer::collect_terms() {
  for (Slice& slice : slices_) {
    const Tensor& input = exchange_.inputs[slice.port];
    const auto own = range_of(input, slice.first, slice.count);
    if (slice.owner != slot_) {
      send(own, slice.owner);
      continue;
    }
    for (size_t member = 0; member < tags_.size(); ++member) {
      slice.terms.push_back(member == slot_ ? Tensor({input.dtype()}, {slice.count}, own.data())
                                            : Tensor(input.dtype(), {slice.count}));
      if (member != slot_) receive(range_of(slice.terms.back(), 0, slice.count), member);
    }
  }
}

void Transfer::add_terms() {
  for (const Slice& slice : slices_) {
    if (slice.owner != slot_) continue;
    std::vector<const std::byte*> terms(slice.terms.size());
    std::ranges::transform(slice.terms, terms.begin(), &Tensor::bytes);
    const Tensor& output = exchange_.outputs[slice.port];
    const int64_t first = row_of(exchange_.group->kind).shares_sum() ? slice.first : 0;
    sum_in_order(output.dtype(), slice.count, terms, std::array{range_of(output, first, slice.count).data()});
  }
}

void Transfer::share_sums() {
  for (const Slice& slice : slices_) {
    const auto sums = range_of(exchange_.outputs[slice.port], slice.first, slice.count);
    if (slice.owner != slot_) receive(sums, slice.owner);
    for (size_t member = 0; slice.owner == slot_ && member < tags_.size(); ++member) {
      if (member != slot_) send(sums, member);
    }
  }
}

void Transfer::move_parts(size_t port) {
  const CollectiveRow& row = row_of(exchange_.group->kind);
  const auto members = std::ssize(tags_);
  const int64_t senders = row.has_root ? 1 : members;
  const auto slot = static_cast<int64_t>(slot_);
  const Tensor& like = slot < senders ? exchange_.inputs[port] : exchange_.outputs[port];
  const int64_t part = like.stored_count() / (row.scatters && slot < senders ? members : 1);
  const auto place_of = [&](int64_t sender) {
    return range_of(exchange_.outputs[port], sender * part, part);
  };
  for (int64_t member = 0; member < members; ++member) {
    if (member != slot && member < senders) receive(place_of(member), member);
    if (slot >= senders) continue;
    const auto given = range_of(exchange_.inputs[port], row.scatters ? member * part : 0, part)
                           .first(exchange_.outputs.empty() ? like.byte_size() : place_of(slot).size());
    if (member != slot) {
      send(given, member);
    } else if (!exchange_.outputs.empty() && place_of(slot).data() != given.data()) {
      std::ranges::copy(given, place_of(slot).begin());
    }
  }
}

void Transfer::send(std::span<const std::byte> bytes, size_t member) {
  const int rank = exchange_.group->members[member];
  for (size_t at = 0; at < bytes.size(); at += max_message_bytes) {
    const auto part = bytes.subspan(at, std::min(max_message_bytes, bytes.size() - at));
    messages_.push_back({link_.send(part, rank, tags_[member]), rank});
  }
}

void Transfer::receive(std::span<std::byte> bytes, size_t member) {
  const int rank = exchange_.group->members[member];
  for (size_t at = 0; at < bytes.size(); at += max_message_bytes) {
    const auto part = bytes.subspan(at, std::min(max_message_bytes, bytes.size() - at));
    messages_.push_back({link_.receive(part, rank, tags_[slot_]), rank});
  }
}

}  // namespace actorflow
