// Work is done as late as its order allows, and fresh or freed memory holds NaNs. So a missing event, or a
// block that is let go too early, spoils the result every time.
#include "harness/fake_gpu.hpp"

#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <cstring>
#include <mutex>
#include <ranges>
#include <thread>

#include "engine/check.hpp"
#include "engine/environment.hpp"
#include "engine/kernels/gpu_placement.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/threads/clock.hpp"

namespace actorflow::test {
namespace fake {
namespace {

FakeGpuCounts counts;
// Guards all work.
std::mutex mutex;

struct Work {
  std::function<void()> action;
  std::vector<std::shared_ptr<Work>> after;
  bool is_done = false;
};

// The work that `last` follows and that is not done, in an order that puts the latest queue first.
std::vector<std::shared_ptr<Work>> take_pending(const std::shared_ptr<Work>& last) {
  std::vector<std::shared_ptr<Work>> order;
  for (std::vector stack{last}; !stack.empty();) {
    const auto work = stack.back();
    if (!work->after.empty()) {
      stack.push_back(std::move(work->after.back()));
      work->after.pop_back();
      continue;
    }
    stack.pop_back();
    if (!std::exchange(work->is_done, true)) order.push_back(work);
  }
  return order;
}

void finish(const std::shared_ptr<Work>& last) {
  const std::lock_guard lock(mutex);
  for (const auto& work : take_pending(last)) {
    if (work->action) std::exchange(work->action, nullptr)();
  }
}

struct Event final : DeviceEvent {
  // Some are reached while a node watches them, and the others only once it sleeps.
  bool is_reached() const override {
    if (is_quick) finish(work);
    return is_quick;
  }
  int64_t nanoseconds_since(const DeviceEvent& earlier) const override {
    return *time - *static_cast<const Event&>(earlier).time;
  }

  std::shared_ptr<Work> work;
  std::shared_ptr<int64_t> time = std::make_shared<int64_t>();
  const DeviceQueue* queue = nullptr;
  bool is_quick = false;
};

struct Launches final : Recording {
  std::vector<std::shared_ptr<Work>> order;
};

class Queue final : public DeviceQueue {
 public:
  void add(std::function<void()> action) {
    last_ = std::make_shared<Work>(std::move(action), std::vector{last_});
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) add([=] { std::memcpy(to, from, bytes); });
  }

  void mark(DeviceEvent& marked) override {
    auto& event = static_cast<Event&>(marked);
    add([time = event.time] { *time = now_ns(); });
    event.work = last_;
    event.queue = this;
    event.is_quick = ++marks_ % 5 != 0;
  }

  void follow(const DeviceEvent& followed) override {
    const auto& event = static_cast<const Event&>(followed);
    counts.waits_between_queues += event.queue != this ? 1 : 0;
    last_ = std::make_shared<Work>(nullptr, std::vector{event.work, last_});
  }

  void follow_program() override {}

  void synchronize() override {
    finish(last_);
    has_stalled = true;
  }

  std::unique_ptr<Recording> record(const std::function<void()>& enqueue) override {
    finish(last_);
    enqueue();
    auto launches = std::make_unique<Launches>();
    const std::lock_guard lock(mutex);
    launches->order = take_pending(last_);
    return launches;
  }

  void replay(const Recording& recording) override {
    ++counts.replays;
    add([order = static_cast<const Launches&>(recording).order] {
      for (const auto& work : order) {
        if (work->action) work->action();
      }
    });
  }

 private:
  std::shared_ptr<Work> last_ = std::make_shared<Work>();
  int64_t marks_ = 0;
};

// The same memory as a host tensor, which does not keep it alive.
Tensor host_view(const Tensor& tensor) {
  return {on(Device::host, tensor.form()), tensor.shape(), tensor.bytes()};
}

class FakeGpu final : public Gpu {
 public:
  int ordinal() const override { return 0; }

  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    check(bytes < capacity, "out of GPU memory");
    const auto spoil = [bytes](std::byte* data) { std::memset(data, 0xFF, bytes); };
    auto block = actorflow::allocate(bytes);
    spoil(block.get());
    return {block.get(), [block, spoil](std::byte* data) { spoil(data); }};
  }
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override { return allocate(bytes); }

  void copy(void* to, const void* from, int64_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
  }
  void zero(void* data, int64_t bytes) override { std::memset(data, 0, bytes); }
  Statistics statistics(const Tensor& tensor) override { return statistics_of(host_view(tensor)); }
  uint64_t checksum(const Tensor& tensor) override { return checksum_of(host_view(tensor)); }

  std::unique_ptr<DeviceQueue> make_queue() override { return std::make_unique<Queue>(); }
  std::unique_ptr<DeviceEvent> make_event(bool /*is_timed*/) override { return std::make_unique<Event>(); }

  void when_reached(const DeviceEvent& event, std::function<void(std::exception_ptr)> done) override {
    std::thread([work = static_cast<const Event&>(event).work, done = std::move(done)] {
      finish(work);
      done(nullptr);
    }).detach();
  }

  Conversion conversion(const Form& /*from*/, const Form& /*to*/, const Shape& /*shape*/) override {
    return [](DeviceQueue& queue, const Tensor& to, const Tensor& from) {
      static_cast<Queue&>(queue).add(
          [to = host_view(to), from = host_view(from)] { convert_into(to, from); });
    };
  }

 private:
  static constexpr int64_t capacity = int64_t{1} << 30;
};

// Like a real launch, it takes its arguments from the host at once, and those on the device later.
void launch(const Call& call) {
  std::vector<Tensor> inputs, outputs;
  for (const Tensor* input : call.inputs())
    inputs.push_back(input == nullptr ? Tensor() : is_on_gpu(*input) ? host_view(*input) : input->clone());
  for (const Tensor* output : call.outputs())
    outputs.push_back(output == nullptr ? Tensor() : host_view(*output));
  auto& queue = static_cast<Queue&>(*call.run_context().queue);
  queue.add([=, &node = call.node(), context = call.run_context(), fault = queue.fault,
             signature = queue.signature] {
    try {
      const auto results = evaluate(node, inputs, context);
      for (size_t port = 0; port < outputs.size(); ++port) {
        if (outputs[port]) convert_into(outputs[port], results[port]);
      }
    } catch (const Error&) {
      *fault = signature;
    }
  });
}

void offer(Query& query) {
  const Site& site = query.site;
  if (!query.require(site.output().dims && !follows_from_shapes(site), "it only works out sizes")) return;
  query.offer(moved_to_gpu(query.declared(gpu_kernel_ns(port_bytes(site)), launches(launch)), site));
}

class Installer : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testRunStarting(const Catch::TestRunInfo& /*run*/) override {
    if (fake_gpu_counts() == nullptr) return;
    static FakeGpu device;
    use_gpu(device);
    // The other operators are left to the CPU.
    register_kernel({.name = "fake",
                     .ops = {"Add",         "Concat",         "Conv",
                             "Gather",      "Gemm",           "GlobalAveragePool",
                             "GraphKernel", "FusedAttention", "LayerNormalization",
                             "MatMul",      "MaxPool",        "Mul",
                             "Gelu",        "ReduceMax",      "ReduceMean",
                             "Relu",        "Softmax",        "Split",
                             "Tanh",        "Transpose"},
                     .target = Target::cuda,
                     .offer = offer});
  }
};

}  // namespace
}  // namespace fake

const FakeGpuCounts* fake_gpu_counts() {
  return environment("ACTORFLOW_TEST_GPU") == "fake" ? &fake::counts : nullptr;
}

using FakeGpuInstaller = fake::Installer;
CATCH_REGISTER_LISTENER(FakeGpuInstaller)

}  // namespace actorflow::test
