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

  /// What the node reads, and what it writes. For the weights' gradient they are the image and the result.
  const Shape& source() const { return is_reversed ? result : image; }
  const Shape& target() const { return is_reversed ? image : result; }
  int64_t channels() const { return image[1]; }
  int64_t filters() const { return result[1]; }
  int64_t taps() const { return count_of(window.kernel); }
  /// The weights of one tap.
  int64_t tap_size() const { return channels() / groups * filters(); }
  bool is_depthwise() const { return groups > 1 && groups == channels() && groups == filters(); }
  /// Over all taps and images, the times that a tap lands inside, and the taps that ever do.
  double link_count() const;
  double live_taps() const;
  /// The time to pass over both sides once.
  double pixels_ns() const;
};

/// Requires float32 images of one to three axes, and weights of a fixed shape that is not empty.
bool require_trainable(Query& query, const Facts& weights);
/// The same for input 1. Only a gradient may have constant weights, since inference has kernels of its own.
bool require_changing_weights(Query& query);

/// Each offers a kernel in these layouts. The second's never meets an empty sum.
void offer_with_changing_weights(Query& query, double kernel_ns, Prepare prepare);
void offer_weights_gradient(Query& query, double kernel_ns, Bind bind);

/// The same as the first, for a kernel that only sums, from a bias that may be null. It gets its epilogue.
using BiasedSums = std::function<void(const Call&, const float* bias)>;
void offer_biased_sums(Query& query, double kernel_ns, std::function<BiasedSums(const ConvGeometry&)> bind);

/// The pixels of the source and the target that each tap joins.
class TapLinks {
 public:
  /// Some channels of each pixel of one side.
  struct Channels {
    const float* first;
    int64_t count;
  };

  explicit TapLinks(const ConvGeometry& conv);

  /// Over all images.
  int64_t targets() const { return images_ * target_.pixels; }
  /// The taps that land inside the image at all, with those that reach the most targets first.
  const Integers& live_taps() const { return live_taps_; }
  bool is_live(int64_t tap) const { return counts_[tap] > 0; }
  bool first_tap_reaches_all() const {
    return !live_taps_.empty() && counts_[live_taps_[0]] == target_.pixels;
  }
  /// About how many links so many targets have, over all taps.
  int64_t count_for(int64_t targets) const { return targets * per_image_ / target_.pixels; }

  /// A tap's links whose targets are in a range, in order. They last until this thread asks again.
  Links within(int64_t tap, int64_t first, int64_t end) const;
  /// A fresh list of a range of targets, and of about the sources that they are the first to need.
  Fetches& fetch(Channels sources, Channels targets, int64_t first, int64_t end) const;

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
  int64_t per_image_ = 0;
  /// How far the last source of a target lies ahead of its first.
  int64_t lead_ = 0;
};

}  // namespace actorflow
