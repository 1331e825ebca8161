#include "engine/tensor/shared_weights.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "engine/threads/forks.hpp"

namespace actorflow {
namespace {

// Smaller ones are not worth an entry.
constexpr int64_t min_shared_bytes = 4096;

thread_local WeightBlocks* listing = nullptr;

// Of a few places only. To read all would slow every load, and most loads find nothing.
size_t sampled_hash(const Tensor& tensor) {
  constexpr int64_t samples = 32, sample_bytes = 64;
  auto hash = static_cast<size_t>(tensor.byte_size());
  for (int64_t sample = 0; sample <= samples; ++sample) {
    const std::byte* from = tensor.bytes() + (tensor.byte_size() - sample_bytes) * sample / samples;
    hash = hash * 31 + std::hash<std::string_view>()({reinterpret_cast<const char*>(from), sample_bytes});
  }
  return hash;
}

class Registry {
 public:
  Registry() { hold_across_forks(mutex_); }

  // Those that may have the same bytes, as flat tensors.
  std::vector<Tensor> find(size_t hash) {
    std::vector<Tensor> found;
    const std::lock_guard lock(mutex_);
    found.reserve(entries_.count(hash));
    for (auto [next, end] = entries_.equal_range(hash); next != end; ++next) {
      const Entry& entry = next->second;
      if (auto owner = entry.owner.lock())
        found.emplace_back(Form{DType::uint8}, Shape{entry.bytes}, entry.data, std::move(owner));
    }
    return found;
  }

  void add(size_t hash, const Tensor& tensor) {
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.owner.expired(); });
      next_sweep_ = 2 * entries_.size() + 16;
    }
    entries_.emplace(hash, Entry{tensor.owner(), tensor.bytes(), tensor.byte_size()});
  }

 private:
  struct Entry {
    std::weak_ptr<const void> owner;
    std::byte* data;
    int64_t bytes;
  };

  std::mutex mutex_;
  std::unordered_multimap<size_t, Entry> entries_;
  size_t next_sweep_ = 0;
};

Tensor held_once(Tensor weights) {
  static auto* registry = new Registry;
  // Whoever else holds it may yet write to it, as the program may to a tensor that it built a graph with.
  if (weights.byte_size() < min_shared_bytes || weights.owner().use_count() != 1) return weights;
  if (holds_objects(weights.dtype())) return weights;
  const size_t hash = sampled_hash(weights);
  for (const Tensor& other : registry->find(hash)) {
    if (other.byte_size() == weights.byte_size() &&
        std::memcmp(other.bytes(), weights.bytes(), weights.byte_size()) == 0)
      return {weights.form(), weights.shape(), other.bytes(), other.owner()};
  }
  registry->add(hash, weights);
  return weights;
}

}  // namespace

Tensor share_weights(Tensor weights) {
  Tensor shared = held_once(std::move(weights));
  if (listing != nullptr && shared.byte_size() > 0) listing->emplace(shared.bytes(), shared.byte_size());
  return shared;
}

WeightListing::WeightListing(WeightBlocks& blocks) : before_(std::exchange(listing, &blocks)) {}

WeightListing::~WeightListing() { listing = before_; }

}  // namespace actorflow
