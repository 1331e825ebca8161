#include "cuda/queue.hpp"

#include <algorithm>

namespace actorflow::cuda {
namespace {

struct GraphRecording final : Recording {
  ~GraphRecording() override {
    if (graph != nullptr) cudaGraphExecDestroy(graph);
  }
  cudaGraphExec_t graph = nullptr;
};

}  // namespace

Event::Event(bool is_timed) {
  use_device();
  check_cuda(cudaEventCreateWithFlags(&handle_, is_timed ? cudaEventDefault : cudaEventDisableTiming),
             "making an event");
}

Event::~Event() { cudaEventDestroy(handle_); }

int64_t Event::nanoseconds_since(const DeviceEvent& earlier) const {
  float milliseconds = 0;
  check_cuda(cudaEventElapsedTime(&milliseconds, of(earlier), handle_), "reading a time");
  return static_cast<int64_t>(1e6 * milliseconds);
}

Queue::Queue() { check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream"); }

Queue::~Queue() { cudaStreamDestroy(stream_); }

cudaStream_t Queue::stream() const {
  use_device();
  return stream_;
}

std::byte* Queue::scratch(int64_t bytes) {
  if (scratches_.empty() || bytes > scratch_bytes_) {
    const int64_t grown = std::max({bytes, 2 * scratch_bytes_, int64_t{1} << 16});
    scratches_.push_back(gpu().allocate(grown));
    scratch_bytes_ = grown;
  }
  return scratches_.back().get();
}

void Queue::copy(void* to, const void* from, int64_t bytes) {
  if (bytes > 0) check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "a copy");
}

void Queue::mark(DeviceEvent& event) {
  check_cuda(cudaEventRecord(Event::of(event), stream()), "marking a stream");
}

void Queue::follow(const DeviceEvent& event) {
  check_cuda(cudaStreamWaitEvent(stream(), Event::of(event)), "joining streams");
}

void Queue::follow_program() {
  use_device();
  check_cuda(cudaEventRecord(Event::of(program_), cudaStreamLegacy), "marking the default stream");
  follow(program_);
}

void Queue::synchronize() {
  has_stalled = true;
  check_cuda(cudaStreamSynchronize(stream()), "a kernel");
}

std::unique_ptr<Recording> Queue::record(const std::function<void()>& enqueue) {
  // Relaxed, so that other lanes may allocate and compile meanwhile.
  check_cuda(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "beginning a graph");
  std::exception_ptr error;
  try {
    enqueue();
  } catch (...) {
    error = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  cudaError_t status = cudaStreamEndCapture(stream_, &graph);
  auto recording = std::make_unique<GraphRecording>();
  if (status == cudaSuccess && !error) status = cudaGraphInstantiate(&recording->graph, graph);
  if (graph != nullptr) cudaGraphDestroy(graph);
  if (error) {
    cudaGetLastError();
    std::rethrow_exception(error);
  }
  check_cuda(status, "recording a graph");
  return recording;
}

void Queue::replay(const Recording& recording) {
  check_cuda(cudaGraphLaunch(static_cast<const GraphRecording&>(recording).graph, stream()),
             "launching a graph");
}

}  // namespace actorflow::cuda
