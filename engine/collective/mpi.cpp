#include "engine/collective/mpi.hpp"

#include <condition_variable>
#include <cstdlib>
#include <future>
#include <numeric>
#include <thread>

#include "engine/check.hpp"
#include "engine/collective/courier.hpp"
#include "engine/dump/rank.hpp"
#include "engine/files/module.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow {
namespace {

// The thread that makes all of a process's MPI calls. It lives until the process ends, as MPI starts only
// once.
class LinkThread {
 public:
  using Task = std::function<void(Courier&)>;

  static LinkThread& instance() {
    static auto* const thread = new LinkThread;
    return *thread;
  }

  void post(Task task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    has_tasks_.notify_one();
  }

 private:
  LinkThread() {
    // UCX's hooks on memory calls take half a second to set.
    setenv("UCX_MEM_EVENTS", "no", 0);  // NOLINT(concurrency-mt-unsafe)
    std::packaged_task<ProcessLink*()> open(
        module_entry<decltype(actorflow_open_link)>("actorflow_mpi", "actorflow_open_link"));
    std::shared_future<ProcessLink*> link = open.get_future();
    thread_ = std::jthread([this, link, open = std::move(open)]() mutable {
      open();
      try {
        serve(std::unique_ptr<ProcessLink>(link.get()));
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the constructor reports it
      }
    });
    link.get();
    // A process that fails just goes, and `mpirun` then ends the others.
    on_exit([](int status, void* self) { status == 0 ? static_cast<LinkThread*>(self)->leave() : void(); },
            this);
  }

  void leave() {
    post([this](Courier& courier) {
      const World world = mpi_world().value_or(World{});
      std::vector<int> others(world.size);
      std::iota(others.begin(), others.end(), 0);
      std::erase(others, world.rank);
      courier.say_goodbye(others);
      is_leaving_ = true;
    });
    thread_.join();
  }

  // MPI only moves while it is polled. Polling pauses for a tenth of the wait so far, to leave the core to
  // kernels.
  void serve(const std::unique_ptr<ProcessLink>& link) {
    Courier courier(*link);
    for (int64_t last_news = now_ns(); !is_leaving_ || !courier.is_idle();) {
      std::unique_lock lock(mutex_);
      const auto has_tasks = [&] { return !tasks_.empty(); };
      const int64_t quiet = now_ns() - last_news;
      if (courier.is_idle()) has_tasks_.wait(lock, has_tasks);
      if (quiet > spin_ns)
        has_tasks_.wait_for(lock, std::chrono::nanoseconds(std::min(quiet / 10, max_pause_ns)), has_tasks);
      const std::vector<Task> tasks = std::exchange(tasks_, {});
      lock.unlock();
      for (const Task& task : tasks) task(courier);
      if (courier.poll() || !tasks.empty()) last_news = now_ns();
    }
  }

  static constexpr int64_t spin_ns = 30'000, max_pause_ns = 500'000;

  std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::vector<Task> tasks_;
  bool is_leaving_ = false;
  std::jthread thread_;
};

class MpiTransport final : public Transport {
 public:
  void start(Exchange exchange) override {
    thread_.post([job = job_, exchange = std::move(exchange)](Courier& courier) mutable {
      courier.start(job, std::move(exchange));
    });
  }

  void expire(double seconds) override {
    thread_.post([seconds](Courier& courier) { courier.expire(seconds); });
  }

 private:
  static inline std::atomic<int> jobs = 0;
  LinkThread& thread_ = LinkThread::instance();
  int job_ = jobs++;
};

}  // namespace

std::optional<World> mpi_world() {
  const std::string rank = environment("OMPI_COMM_WORLD_RANK"), size = environment("OMPI_COMM_WORLD_SIZE"),
                    local = environment("OMPI_COMM_WORLD_LOCAL_SIZE");
  if (rank.empty() || size.empty()) return std::nullopt;
  return World{std::stoi(rank), std::stoi(size), local.empty() ? 1 : std::max(1, std::stoi(local))};
}

std::unique_ptr<Transport> mpi_transport() { return std::make_unique<MpiTransport>(); }

}  // namespace actorflow
