#pragma once

#include "engine/kernels/kernel.hpp"
#include "engine/kernels/vector/links.hpp"
#include "engine/ops/window.hpp"

// What the kernels that train a convolution share. Their images are channels-last, and their weights lie as
// taps, channels and filters.
namespace actorflow {

/// A Conv, a ConvTranspose or a gradient of theirs, as the Conv that it is, or is the reverse of.
struct ConvGeometry {
  explicit ConvGeometry(const Site& site);

  /// Whether it takes the result's side to the image's.
  bool is_reversed = false;
  Shape image, result;
  Window window;
  int64_t groups;

  int64_t channels() const { return image[1]; }
  int64_t filters() const { return result[1]; }
  int64_t taps() const { return count_of(window.kernel); }
  /// The weights of one tap.
  int64_t tap_size() const { return channels() / groups * filters(); }
  bool is_depthwise() const { return groups > 1 && groups == channels() && groups == filters(); }
  /// Over all taps and images, the times that a tap lands inside, and the taps that ever do.
  double link_count() const;
  double live_taps() const;
};

/// Requires float32 images of one to three axes, and weights of a fixed shape that is not empty.
bool require_trainable(Query& query, const Facts& weights);
/// The same for input 1. Only a gradient may have constant weights, since inference has kernels of its own.
bool require_changing_weights(Query& query);

/// Each offers a kernel in these layouts. The second's never meets an empty sum.
void offer_with_changing_weights(Query& query, double kernel_ns, Prepare prepare);
void offer_weights_gradient(Query& query, double kernel_ns, Bind bind);

/// The pixels that each tap joins. Sources are what the node reads, and targets what it writes. For the
/// weights' gradient they are the image and the result.
class TapLinks {
 public:
  explicit TapLinks(const ConvGeometry& conv);

  /// Over all images.
  int64_t targets() const { return images_ * target_.pixels; }
  int64_t source_channels() const { return source_.channels; }
  int64_t target_channels() const { return target_.channels; }
  /// The taps that land inside the image at all, with those that reach the most targets first.
  const Integers& live_taps() const { return live_taps_; }
  bool is_live(int64_t tap) const { return counts_[tap] > 0; }
  bool reaches_all(int64_t tap) const { return counts_[tap] == target_.pixels; }
  /// Over all taps, for each target on average.
  double per_target() const { return per_target_; }

  /// A tap's links whose targets are in a range, in order. They last until this thread asks again.
  Links within(int64_t tap, int64_t first, int64_t end) const;

  /// Lists some channels of a range of targets, or of about the sources that they are the first to need.
  void fetch_sources(Fetches& fetches, const float* data, int64_t columns, int64_t first, int64_t end) const;
  void fetch_targets(Fetches& fetches, const float* data, int64_t columns, int64_t first, int64_t end) const;

 private:
  struct Side {
    int64_t pixels, channels, step;
  };
  struct Run {
    int64_t source, target, length;
  };

  int64_t images_;
  Side source_{}, target_{};
  std::vector<std::vector<Run>> runs_;
  Integers counts_, live_taps_;
  double per_target_ = 0;
  /// How far the last source of a target lies ahead of its first.
  int64_t lead_ = 0;
};

}  // namespace actorflow
