// Joining, shuffling and splitting the channels of channels-last images, in one pass.
#include <algorithm>

#include "engine/kernels/storage.hpp"
#include "engine/kernels/vector/picks.hpp"
#include "engine/kernels/widened.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

constexpr int64_t input_unit = int64_t{1} << 32;

bool is_image(const Facts& facts) { return facts.has_rank(4); }

// Runs the members on one pixel whose channels hold their own addresses, and so learns where each comes from.
std::vector<Tensor> trace_channels(const Site& site) {
  std::vector<Tensor> inputs;
  for (const Facts* input : site.inputs()) {
    if (!is_image(*input)) {
      inputs.push_back(input->value);
      continue;
    }
    Integers addresses((*input->dims)[1].size());
    for (int64_t channel = 0; int64_t& address : addresses)
      address = std::ssize(inputs) * input_unit + channel++;
    inputs.push_back(Tensor::of({1, std::ssize(addresses), 1, 1}, addresses));
  }
  return evaluate(*site.node().body, inputs);
}

std::vector<Pick> picks_for(const Integers& addresses) {
  const int64_t lanes = vector_lanes();
  std::vector<Pick> picks;
  for (int64_t first = 0; first < std::ssize(addresses); first += lanes) {
    std::map<int64_t, std::vector<int64_t>> lanes_by_address;
    for (int64_t lane = 0; lane < std::min(lanes, std::ssize(addresses) - first); ++lane)
      lanes_by_address[addresses[first + lane]].push_back(lane);
    int64_t start = -lanes;
    for (const auto& [address, targets] : lanes_by_address) {
      if (address >= start + lanes) {
        start = address;
        picks.emplace_back(static_cast<int32_t>(start / input_unit), static_cast<int32_t>(start % input_unit))
            .lanes.fill(-1);
      }
      for (int64_t lane : targets) picks.back().lanes[lane] = static_cast<int32_t>(address - start);
    }
    picks.back().to = static_cast<int32_t>(first);
  }
  return picks;
}

using Picks = std::vector<std::vector<Pick>>;

StoredTile pixels_of(const Tensor& image, int64_t first) {
  return StoredTile(image, image.shape()[1]).at(first, 0);
}

// Adds the rest of the inputs to `tiles`, as float32, and then picks from them.
void pick_pixels(const Picks& picks, const Call& call, std::vector<Tile>& tiles, int64_t first,
                 int64_t count) {
  while (tiles.size() < call.input_count() && call.input(tiles.size()).rank() != 4) tiles.emplace_back();
  if (tiles.size() < call.input_count()) {
    const StoredTile pixels = pixels_of(call.input(tiles.size()), first);
    const Widened input(pixels, count, pixels.stride);
    tiles.push_back(input.tile);
    return pick_pixels(picks, call, tiles, first, count);
  }
  for (size_t port = 0; port < picks.size(); ++port) {
    const StoredTile pixels = pixels_of(call.output(port), first);
    pick_columns(Narrowed(pixels, count, pixels.stride).tile, tiles, picks[port], 0, count);
  }
}

Bind prepare(const Site& site) {
  Picks picks;
  for (const Tensor& output : trace_channels(site)) picks.push_back(picks_for(to_integers(output)));
  const auto launch = [picks = std::make_shared<const Picks>(std::move(picks))](const Call& call) {
    // So many pixels stay in the first-level cache, if they have to be widened.
    constexpr int64_t step = 16;
    const Shape& shape = call.output().shape();
    const int64_t pixels = shape[0] * shape[2] * shape[3];
    parallel_for(divide_up(pixels, step),
                 traffic_ns(8.0 * static_cast<double>(step * shape[1] * call.output_count())),
                 [&](int64_t begin, int64_t end) {
                   std::vector<Tile> tiles;
                   for (int64_t first = begin * step; first < end * step; first += step) {
                     tiles.clear();
                     pick_pixels(*picks, call, tiles, first, std::min(step, pixels - first));
                   }
                 });
  };
  return launches(launch)(site);
}

void offer_picks(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32()) return;
  Candidate candidate = query.in_float32(traffic_ns(port_bytes(site)), prepare);
  std::vector<size_t> images;
  for (size_t port = 0; port < site.input_count(); ++port) {
    if (is_image(site.input(port))) candidate.inputs[images.emplace_back(port)].layout = Layout::nhwc();
  }
  for (Form& output : candidate.outputs) output.layout = Layout::nhwc();
  offer_in_each_storage(query, candidate, images);
}

const KernelRegistration registration{
    {.name = "move.channel_picks", .ops = {"PickChannels"}, .target = Target::cpu, .offer = offer_picks}};

}  // namespace
}  // namespace actorflow
