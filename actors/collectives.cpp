#include "actors/collectives.hpp"

#include "actors/actor.hpp"
#include "engine/threads/limits.hpp"

namespace actorflow {
namespace {

class CollectiveBehavior final : public Actor<CollectiveBehavior, CollectiveActor> {
 public:
  CollectiveBehavior(caf::actor_config& config, Services* services, std::shared_ptr<Transport> transport)
      : Actor(config, *services), transport_(std::move(transport)) {}

  static ActorRecord identity() { return {.role = ActorRole::collective, .name = "collective"}; }

  void on(Contribute contribution) {
    Exchange& exchange = contribution.exchange;
    // From outside any worker, so that the members go on side by side.
    if (contribution.node) {
      exchange.done = [&services = services, sender = actor_id(), node = contribution.node,
                       group = exchange.group, run = contribution.run,
                       step = exchange.step](const std::exception_ptr& error) {
        dispatch_message(services, nullptr, sender, node, Resume{{.error = error}},
                         {run, step, 0, group->label});
      };
    }
    transport_->start(std::move(exchange));
  }

  void on(Expire expire) { transport_->expire(expire.seconds); }

  void on(Close /*close*/) {
    transport_.reset();
    quit();
  }

 private:
  std::shared_ptr<Transport> transport_;
};

}  // namespace

Collectives::Collectives(Services& services, std::vector<std::unique_ptr<Transport>> transports,
                         double timeout_seconds)
    : services_(services) {
  check_threads_can_start(1);  // Now, since nobody would close the actors.
  for (auto& transport : transports)
    actors_.push_back(services.spawn<CollectiveBehavior>(std::shared_ptr(std::move(transport))));
  watchdog_ = std::jthread([this, timeout_seconds](const std::stop_token& stop) {
    const std::chrono::duration<double> period(std::min(timeout_seconds / 4, 60.0));
    std::mutex mutex;
    std::unique_lock lock(mutex);
    while (
        !std::condition_variable_any().wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
      for (const CollectiveActor& actor : actors_)
        dispatch_message(services_, nullptr, 0, actor, Expire{timeout_seconds});
    }
  });
}

Collectives::~Collectives() {
  watchdog_ = {};
  for (const CollectiveActor& actor : actors_) dispatch_message(services_, nullptr, 0, actor, Close{});
}

const CollectiveActor& Collectives::actor_for(const CollectiveGroup& group) const {
  return actors_[std::hash<std::string>{}(group.label) % actors_.size()];
}

void Collectives::carry(Exchange exchange) const {
  Latch is_done;
  std::exception_ptr failure;
  exchange.done = [&](const std::exception_ptr& error) {
    failure = error;
    is_done.open();
  };
  const std::shared_ptr<const CollectiveGroup> group = exchange.group;
  const Subject subject{.step = exchange.step, .label = group->label};
  services_.pool.run_until(is_done, [&] {
    dispatch_message(services_, nullptr, 0, actor_for(*group), Contribute{std::move(exchange)}, subject);
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace actorflow
