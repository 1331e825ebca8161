#include "engine/train/micro_batches.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/run/request.hpp"

namespace actorflow {
namespace {

MicroBatch ordered(const Batch& batch, const Graph& graph, int64_t first) {
  MicroBatch part;
  for (ValueId id : graph.inputs()) {
    const std::string& name = graph.value(id).name;
    const auto found = batch.find(name);
    check(found != batch.end(), "the batch has no '{}'", name);
    const Tensor& tensor = part.inputs.emplace_back(found->second);
    check(tensor.rank() > 0, "'{}' has no axis of samples", name);
    check(tensor.shape()[0] == part.inputs[0].shape()[0], "'{}' has {} samples, but '{}' has {}", name,
          tensor.shape()[0], graph.value(graph.inputs()[0]).name, part.inputs[0].shape()[0]);
  }
  check(!part.inputs.empty(), "the model has no input to give samples to");
  part.samples = {first, part.inputs[0].shape()[0]};
  return part;
}

MicroBatch rows_of(const MicroBatch& part, Samples samples) {
  MicroBatch rows{{}, samples};
  for (const Tensor& tensor : part.inputs) {
    Shape shape = tensor.shape();
    shape[0] = std::max<int64_t>(samples.count, 1);
    const int64_t offset = (samples.first - part.samples.first) * (tensor.byte_size() / part.samples.count);
    rows.inputs.emplace_back(tensor.form(), std::move(shape), tensor.bytes() + offset, tensor.owner());
  }
  return rows;
}

}  // namespace

std::vector<std::vector<MicroBatch>> deal(const std::vector<Batch>& batches, const Graph& graph,
                                          const ParallelLayout& layout) {
  std::vector<MicroBatch> parts;
  int64_t total = 0;
  for (const Batch& batch : batches) {
    MicroBatch part = ordered(batch, graph, total);
    total += part.samples.count;
    if (part.samples.count > 0) parts.push_back(std::move(part));
  }
  check(total > 0, "the batch has no samples");

  std::vector<std::vector<MicroBatch>> shares(layout.data());
  const int64_t size = layout.micro_batch > 0 ? layout.micro_batch
                                              : divide_up(divide_up(total, layout.data()), layout.pipeline);
  size_t longest = 0;
  auto part = parts.begin();
  for (int64_t copy = 0, next = 0; copy < layout.data(); ++copy) {
    for (const int64_t end = next + total / layout.data() + (copy < total % layout.data() ? 1 : 0);
         next < end;) {
      if (next == part->samples.first + part->samples.count) ++part;
      const int64_t count = std::min({size, end - next, part->samples.first + part->samples.count - next});
      shares[copy].push_back(rows_of(*part, {next, count, total}));
      next += count;
    }
    longest = std::max(longest, shares[copy].size());
  }
  for (auto& share : shares) {
    share.resize(layout.in_whole_rounds(static_cast<int64_t>(longest)), rows_of(parts[0], {0, 0, total}));
    for (const MicroBatch& micro_batch : share) check_inputs(graph, micro_batch.inputs);
  }
  return shares;
}

}  // namespace actorflow
