#include "engine/cluster/kernel_time.hpp"

#include <algorithm>
#include <cmath>

namespace actorflow {
namespace {

// A library cuts the depth of a matmul with few tiles, but into no pieces of fewer than so many tile sizes.
constexpr double least_cut_depth = 4;

// The operations that a device could have done in the time that these matmuls take it. Part of a tile costs
// a whole one, tiles run in whole waves, and each fills and drains its pipeline.
double padded_operations(const Cluster::Device& device, const Matmuls& products, double rows,
                         double columns) {
  const double tiles =
      products.count * std::ceil(products.rows / rows) * std::ceil(products.columns / columns);
  const double most_cuts = std::max(1.0, std::floor(products.depth / (least_cut_depth * device.tile_size)));
  const double cuts = std::clamp(std::floor(device.multiprocessors / tiles), 1.0, most_cuts);
  const double waves = std::ceil(tiles * cuts / device.multiprocessors);
  return waves * device.multiprocessors * 2 * rows * columns * (products.depth / cuts + device.tile_size);
}

double padded_operations(const Cluster::Device& device, const Matmuls& products) {
  const double size = device.tile_size;
  return std::min(padded_operations(device, products, size, size),
                  padded_operations(device, products, size, size / 2) * 1.2);
}

}  // namespace

double peak_rate(const Cluster::Device& device, bool is_halved) {
  return 1e6 * (is_halved ? device.float16_tflops : device.float32_tflops);
}

double kernel_us(const Cluster::Device& device, const NodeWork& node) {
  double arithmetic_us =
      device.gigaelements_per_s > 0 ? node.elements / (device.gigaelements_per_s * 1e3) : 0;
  for (const Matmuls& products : node.products) {
    arithmetic_us +=
        padded_operations(device, products) / (device.sustained_fraction * peak_rate(device, node.is_halved));
  }
  return device.kernel_us +
         std::max(arithmetic_us, transfer_us(node.bytes, device.memory_bandwidth_gb_per_s));
}

}  // namespace actorflow
