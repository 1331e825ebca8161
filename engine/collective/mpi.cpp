#include "engine/collective/mpi.hpp"

#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <future>
#include <thread>

#include "engine/check.hpp"
#include "engine/collective/rendezvous.hpp"
#include "engine/files/notes.hpp"
#include "engine/module.hpp"
#include "engine/threads/clock.hpp"
#include "engine/threads/limits.hpp"

namespace actorflow {
namespace {

using namespace std::chrono_literals;

// The thread that makes all of a process's MPI calls. It lives until the process ends or the program
// finalises MPI, as MPI starts only once.
class LinkThread {
 public:
  using Task = std::function<void(Rendezvous&)>;

  static LinkThread& instance() {
    static auto* const thread = new LinkThread;
    return *thread;
  }

  // MPI waits for every process as it starts and as it ends, and has no time limit of its own.
  void wait_until_open(double timeout_seconds) {
    patience_seconds_ = std::max(timeout_seconds, min_patience_seconds);
    check(is_open_.wait_for(std::chrono::duration<double>(std::min(patience_seconds_.load(), 1e9))) ==
              std::future_status::ready,
          "rank {} waited over {} s for the other ranks to start", world_.rank, patience_seconds_.load());
    in_context([] { return "cannot join the MPI job"; }, [&] { is_open_.get(); });
  }

  /// Returns false, and drops the task, once this process has left the job.
  bool post(Task task) {
    const std::lock_guard lock(mutex_);
    if (is_leaving_) return false;
    tasks_.push_back(std::move(task));
    has_tasks_.notify_one();
    return true;
  }

 private:
  LinkThread() {
    // UCX's hooks on memory calls take half a second to set.
    setenv("UCX_MEM_EVENTS", "no", 0);  // NOLINT(concurrency-mt-unsafe)
    const auto open = module_entry<decltype(actorflow_open_link)>("actorflow_mpi", "actorflow_open_link");
    check_threads_can_start(1);
    std::thread([this, open] { run(open); }).detach();
  }

  void run(decltype(actorflow_open_link)* open) {
    std::unique_ptr<ProcessLink> link;
    try {
      link.reset(open(world_.rank, world_.size, [] { instance().leave(); }));
    } catch (...) {
      return opened_.set_exception(std::current_exception());
    }
    // A process that fails just goes, and the launcher then ends the others.
    on_exit(
        [](int status, void* self) {
          if (status == 0) static_cast<LinkThread*>(self)->leave();
        },
        this);
    opened_.set_value();
    serve(*link);
    link.reset();
    closed_.set_value();
  }

  // The others may have hours of work left, so it waits for as long as they say that they are alive.
  void leave() {
    if (getpid() != process_) return;
    {
      const std::lock_guard lock(mutex_);
      if (std::exchange(is_leaving_, true)) return;
      last_heard_ns_ = now_ns();
      tasks_.emplace_back(
          [this](Rendezvous& rendezvous) { rendezvous.say_goodbye(world_.rank, world_.size); });
      has_tasks_.notify_one();
    }
    for (const auto is_closed = closed_.get_future();
         is_closed.wait_for(100ms) != std::future_status::ready;) {
      if (static_cast<double>(now_ns() - last_heard_ns_) / 1e9 < patience_seconds_) continue;
      print_note(fmt::format("actorflow: rank {} waited over {} s for a silent rank to end", world_.rank,
                             patience_seconds_.load()));
      std::fflush(nullptr);
      _exit(2);
    }
  }

  // MPI only moves while it is polled. Polling pauses for a tenth of the wait so far, to leave the core to
  // kernels.
  void serve(ProcessLink& link) {
    Rendezvous rendezvous(link);
    for (int64_t last_news = now_ns(); !rendezvous.is_over();) {
      std::unique_lock lock(mutex_);
      const std::chrono::nanoseconds quiet(now_ns() - last_news);
      if (rendezvous.is_idle() || quiet > spin) {
        const auto pause = rendezvous.is_idle() ? idle_pause : std::min(quiet / 10, max_pause);
        has_tasks_.wait_for(lock, pause, [&] { return !tasks_.empty(); });
      }
      const std::vector<Task> tasks = std::exchange(tasks_, {});
      lock.unlock();
      for (const Task& task : tasks) task(rendezvous);
      if (rendezvous.poll() || !tasks.empty()) last_news = now_ns();
      if (const auto heard = rendezvous.last_heard_ns()) last_heard_ns_ = *heard;
    }
  }

  static constexpr std::chrono::nanoseconds spin = 30us, max_pause = 500us, idle_pause = 250ms;
  // Starting and ending take MPI seconds, however short a collective's timeout is.
  static constexpr double min_patience_seconds = 10;

  const World world_ = mpi_world().value_or(World{});
  // A forked child inherits the handler at exit, but not the thread.
  const pid_t process_ = getpid();
  std::promise<void> opened_, closed_;
  std::shared_future<void> is_open_ = opened_.get_future();
  std::atomic<double> patience_seconds_ = min_patience_seconds;
  std::atomic<int64_t> last_heard_ns_ = 0;

  std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::vector<Task> tasks_;
  bool is_leaving_ = false;
};

class MpiTransport final : public Transport {
 public:
  void start(Exchange exchange) override {
    const auto done = exchange.done;
    const bool is_posted =
        thread_.post([job = job_, exchange = std::move(exchange)](Rendezvous& rendezvous) mutable {
          rendezvous.start(job, std::move(exchange));
        });
    if (!is_posted) done(std::make_exception_ptr(Error("MPI has been finalised")));
  }

  void expire(double seconds) override {
    thread_.post([seconds](Rendezvous& rendezvous) { rendezvous.expire(seconds); });
  }

 private:
  static inline std::atomic<int> jobs = 0;
  LinkThread& thread_ = LinkThread::instance();
  int job_ = jobs++;
};

}  // namespace

void join_mpi_job(double timeout_seconds) {
  const World world = mpi_world().value_or(World{});
  if (world.size == 1) return;
  check_joinable(world);
  LinkThread::instance().wait_until_open(timeout_seconds);
}

std::unique_ptr<Transport> mpi_transport(double timeout_seconds) {
  check_joinable(mpi_world().value_or(World{}));
  LinkThread::instance().wait_until_open(timeout_seconds);
  return std::make_unique<MpiTransport>();
}

}  // namespace actorflow
