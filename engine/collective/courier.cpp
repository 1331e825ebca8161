#include "engine/collective/courier.hpp"

#include <nlohmann/json.hpp>
#include <utility>

#include "engine/check.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

using Json = nlohmann::json;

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

}  // namespace

void Courier::start(int job, Exchange exchange) {
  const std::string key =
      fmt::format("{} {} {} {}", job, exchange.step, exchange.micro_batch, exchange.venue->label);
  if (open_.contains(key))
    return void(finish(exchange, std::make_exception_ptr(Abandoned(
                                     fmt::format("{} is still waiting from before", *exchange.venue)))));
  if (exchange.venue->pattern == Pattern::transfer && exchange.rank == exchange.venue->members[0])
    leave_copy(exchange);
  const Guest self{arrival_of(exchange), last_tag_ = last_tag_ % ProcessLink::max_tag + 1};
  guests_[key][exchange.rank].push_back(self);

  std::string note;
  Json::to_msgpack(Json::array({key, self.tag, self.arrival.signature, describe(exchange.error)}), note);
  std::vector<int> others = exchange.venue->members;
  std::erase(others, exchange.rank);
  post(others, std::move(note));
  open_.try_emplace(key, std::move(exchange), now_ns());
}

void Courier::say_goodbye(const std::vector<int>& ranks) { post(ranks, {}); }

void Courier::post(const std::vector<int>& ranks, std::string note) {
  const auto shared = std::make_shared<const std::string>(std::move(note));
  for (int rank : ranks) {
    if (!departed_.contains(rank))
      outbox_.emplace_back(shared, link_.send(std::as_bytes(std::span(*shared)), rank, 0));
  }
}

void Courier::read(const ProcessLink::Note& note) {
  if (note.bytes.empty()) return void(departed_.insert(note.from));
  const Json fields = Json::from_msgpack(note.bytes);
  guests_[fields[0]][note.from].push_back({{note.from, fields[2], error_from(fields[3])}, fields[1]});
}

bool Courier::poll() {
  bool has_news = false;
  for (; const auto note = link_.next_note(); has_news = true) read(*note);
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

std::pair<std::vector<int>, std::vector<int>> Courier::present_and_missing(const std::string& key,
                                                                           const Venue& venue) {
  std::vector<int> present, missing;
  for (int rank : venue.members) (guests_[key].contains(rank) ? present : missing).push_back(rank);
  return {present, missing};
}

bool Courier::advance(const std::string& key, Open& open) {
  const Venue& venue = *open.exchange.venue;
  if (!open.traffic) {
    const auto [present, missing] = present_and_missing(key, venue);
    for (int rank : missing) {
      if (departed_.contains(rank))
        return finish(open.exchange,
                      abandoned(venue, rank, std::make_exception_ptr(Error("its process ended")), present));
    }
    if (!missing.empty()) return false;
    std::vector<Arrival> arrivals;
    std::vector<int> tags;
    auto& guests = guests_[key];
    for (int rank : venue.members) {
      arrivals.push_back(std::move(guests[rank].front().arrival));
      tags.push_back(guests[rank].front().tag);
      guests[rank].pop_front();
      if (guests[rank].empty()) guests.erase(rank);
    }
    if (guests.empty()) guests_.erase(key);
    if (const std::exception_ptr fault = find_fault(venue, arrivals)) return finish(open.exchange, fault);
    open.traffic.emplace(link_, open.exchange, std::move(tags));
  }
  return open.traffic->advance() && finish(open.exchange, nullptr);
}

void Courier::expire(double seconds) {
  for (auto& [key, open] : open_) {
    if (open.traffic || !open.exchange.done || static_cast<double>(now_ns() - open.since) < seconds * 1e9)
      continue;
    const auto [present, missing] = present_and_missing(key, *open.exchange.venue);
    // The rank is about to reuse its tensors, so the late one gets copies, and is not left waiting in its
    // turn.
    for (auto* tensors : {&open.exchange.inputs, &open.exchange.outputs}) {
      for (Tensor& tensor : *tensors) tensor = tensor.clone();
    }
    finish(open.exchange, overdue(open.exchange, present, missing, seconds));
  }
}

}  // namespace actorflow
