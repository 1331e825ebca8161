#include "engine/collective/rendezvous.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <utility>

#include "engine/check.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

using Json = nlohmann::json;

// The notes that are not about an exchange.
constexpr std::string_view goodbye = "goodbye", heartbeat = "alive";
constexpr int64_t heartbeat_period_ns = 1'000'000'000;

Json describe(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return nullptr;
  } catch (const std::exception& cause) {
    return Json::array({cause.what(), dynamic_cast<const Abandoned*>(&cause) != nullptr});
  }
}

std::exception_ptr error_from(const Json& json) {
  if (json.is_null()) return nullptr;
  const auto message = json[0].get<std::string>();
  return json[1].get<bool>() ? std::make_exception_ptr(Abandoned(message))
                             : std::make_exception_ptr(Error(message));
}

bool finish(Exchange& exchange, const std::exception_ptr& error) {
  if (exchange.done) std::exchange(exchange.done, nullptr)(error);
  return true;
}

// The rank is about to reuse its tensors, so a late member gets copies, and is not left waiting in its turn.
void give_up(Exchange& exchange, const std::exception_ptr& error) {
  if (!exchange.done) return;
  for (auto* tensors : {&exchange.inputs, &exchange.outputs}) {
    for (Tensor& tensor : *tensors) tensor = tensor.clone();
  }
  finish(exchange, error);
}

}  // namespace

void Rendezvous::start(int job, Exchange exchange) {
  if (breakdown_) return void(finish(exchange, breakdown_));
  const std::string key =
      fmt::format("{} {} {} {}", job, exchange.step, exchange.micro_batch, exchange.group->label);
  if (open_.contains(key))
    return void(finish(exchange, std::make_exception_ptr(Abandoned(
                                     fmt::format("{} is still waiting from before", *exchange.group)))));
  if (exchange.group->kind == CollectiveKind::transfer && exchange.rank == exchange.group->members[0])
    leave_copy(exchange);
  const Peer self{arrival_of(exchange), last_tag_ = last_tag_ % ProcessLink::max_tag + 1};
  peers_[key][exchange.rank].push_back(self);

  std::string note;
  Json::to_msgpack(Json::array({key, self.tag, self.arrival.signature, describe(exchange.error)}), note);
  std::vector<int> others = exchange.group->members;
  std::erase_if(others, [&](int rank) { return rank == exchange.rank || departed_.contains(rank); });
  post(others, std::move(note));
  open_.try_emplace(key, std::move(exchange), now_ns());
}

void Rendezvous::say_goodbye(int rank, int size) {
  has_left_ = true;
  if (breakdown_) return;
  std::vector<int> others;
  for (int other = 0; other < size; ++other) {
    if (other == rank) continue;
    others.push_back(other);
    if (!departed_.contains(other)) staying_[other] = now_ns();
  }
  post(others, std::string(goodbye));
}

std::optional<int64_t> Rendezvous::last_heard_ns() const {
  if (staying_.empty()) return std::nullopt;
  return std::ranges::min(staying_ | std::views::values);
}

void Rendezvous::reassure_departed() {
  if (departed_.empty() || has_left_ || now_ns() < next_heartbeat_ns_) return;
  next_heartbeat_ns_ = now_ns() + heartbeat_period_ns;
  post({departed_.begin(), departed_.end()}, std::string(heartbeat));
}

void Rendezvous::post(const std::vector<int>& ranks, std::string note) {
  const auto shared = std::make_shared<const std::string>(std::move(note));
  for (int rank : ranks) outbox_.emplace_back(shared, link_.send(std::as_bytes(std::span(*shared)), rank, 0));
}

void Rendezvous::read(const ProcessLink::Note& note) {
  overdue_.erase(note.from);
  if (staying_.contains(note.from)) staying_[note.from] = now_ns();
  if (note.bytes == heartbeat) return;
  if (note.bytes == goodbye) {
    departed_.insert(note.from);
    staying_.erase(note.from);
    return;
  }
  const Json fields = Json::from_msgpack(note.bytes);
  peers_[fields[0]][note.from].push_back({{note.from, fields[2], error_from(fields[3])}, fields[1]});
}

bool Rendezvous::poll() {
  if (breakdown_) return false;
  bool has_news = false;
  for (; const auto note = link_.next_note(); has_news = true) read(*note);
  reassure_departed();
  std::erase_if(outbox_, [&](const auto& entry) { return link_.is_done(entry.second); });
  for (auto entry = open_.begin(); entry != open_.end();) {
    bool is_over = true;
    try {
      is_over = advance(entry->first, entry->second);
    } catch (...) {
      finish(entry->second.exchange, std::current_exception());
    }
    entry = is_over ? open_.erase(entry) : std::next(entry);
    has_news |= is_over;
  }
  return has_news;
}

std::pair<std::vector<int>, std::vector<int>> Rendezvous::present_and_missing(const std::string& key,
                                                                              const CollectiveGroup& group) {
  std::vector<int> present, missing;
  for (int rank : group.members) (peers_[key].contains(rank) ? present : missing).push_back(rank);
  return {present, missing};
}

bool Rendezvous::advance(const std::string& key, Open& open) {
  const CollectiveGroup& group = *open.exchange.group;
  if (!open.transfer) {
    const auto [present, missing] = present_and_missing(key, group);
    for (int rank : missing) {
      if (departed_.contains(rank))
        return finish(open.exchange,
                      abandoned(group, rank, std::make_exception_ptr(Error("its process ended")), present));
      if (const auto late = overdue_.find(rank); late != overdue_.end()) give_up(open.exchange, late->second);
    }
    if (!missing.empty()) return false;
    std::vector<Arrival> arrivals;
    std::vector<int> tags;
    auto& peers = peers_[key];
    for (int rank : group.members) {
      arrivals.push_back(std::move(peers[rank].front().arrival));
      tags.push_back(peers[rank].front().tag);
      peers[rank].pop_front();
      if (peers[rank].empty()) peers.erase(rank);
    }
    if (peers.empty()) peers_.erase(key);
    if (const std::exception_ptr fault = find_fault(group, arrivals)) return finish(open.exchange, fault);
    open.transfer.emplace(link_, open.exchange, std::move(tags));
  }
  return open.transfer->advance() && finish(open.exchange, nullptr);
}

void Rendezvous::expire(double seconds) {
  for (auto entry = open_.begin(); entry != open_.end() && !breakdown_; ++entry) {
    auto& [exchange, since, transfer] = entry->second;
    if (!exchange.done || static_cast<double>(now_ns() - since) < seconds * 1e9) continue;
    if (transfer) {
      if (const auto silent = transfer->stalled_by(seconds); !silent.empty())
        breakdown_ = overdue(exchange, {exchange.rank}, silent, seconds);
      continue;
    }
    const auto [present, missing] = present_and_missing(entry->first, *exchange.group);
    if (missing.empty()) continue;
    const std::exception_ptr error = overdue(exchange, present, missing, seconds);
    for (int rank : missing) overdue_[rank] = error;
    give_up(exchange, error);
  }
  if (!breakdown_) return;
  for (auto& [key, open] : open_) finish(open.exchange, breakdown_);
}

}  // namespace actorflow
