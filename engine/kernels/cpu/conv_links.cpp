#include "engine/kernels/cpu/conv_links.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "engine/kernels/epilogue.hpp"
#include "engine/kernels/matmul_node.hpp"
#include "engine/ops/gradient_window.hpp"
#include "engine/ops/taps.hpp"

namespace actorflow {
namespace {

// The positions along one axis at which a tap lands inside the image.
int64_t reach(const ConvGeometry& conv, size_t axis, int64_t tap) {
  const Window& window = conv.window;
  const int64_t start = tap * window.dilations[axis] - window.pads_begin[axis], stride = window.strides[axis];
  const auto before = [&](int64_t place) {
    return std::clamp<int64_t>(divide_up(place - start, stride), 0, conv.result[axis + 2]);
  };
  return before(conv.image[axis + 2]) - before(0);
}

double sum_over_taps(const ConvGeometry& conv, int64_t most_each) {
  double total = 1;
  for (size_t axis = 0; axis < conv.window.kernel.size(); ++axis) {
    int64_t sum = 0;
    for (int64_t tap = 0; tap < conv.window.kernel[axis]; ++tap)
      sum += std::min(reach(conv, axis, tap), most_each);
    total *= static_cast<double>(sum);
  }
  return total;
}

Layout taps_first(size_t rank) {
  std::vector<int> order(rank - 2);
  std::iota(order.begin(), order.end(), 2);
  order.insert(order.end(), {1, 0});
  return Layout(order);
}

}  // namespace

ConvGeometry::ConvGeometry(const Site& site) : groups(site.attributes().integer("group", 1)) {
  const std::string& op = site.node().op;
  is_reversed = op == "ConvTranspose" || op == "ConvImageGradient";
  const Facts& images = is_reversed ? site.output() : site.input(0);
  image = images.nominal_shape();
  window = op == "Conv"            ? convolution_window(site)
           : op == "ConvTranspose" ? transposed_window(site)
                                   : window_over(site, *images.dims);
  if (op != "Conv") {
    result = site.input(is_reversed ? 0 : 1).nominal_shape();
    return;
  }
  // The output of a fused node may be broadcast to more than the sums.
  result = to_shape(window.output);
  result.insert(result.begin(), {image[0], site.dims(1)[0].size()});
}

double ConvGeometry::link_count() const {
  return static_cast<double>(image[0]) * sum_over_taps(*this, INT64_MAX);
}

double ConvGeometry::live_taps() const { return sum_over_taps(*this, 1); }

double ConvGeometry::pixels_ns() const {
  return traffic_ns(4.0 * static_cast<double>(count_of(image) + count_of(result)));
}

bool require_trainable(Query& query, const Facts& weights) {
  const Site& site = query.site;
  return query.require_float32() &&
         query.require(site.rank(0) >= 3 && site.rank(0) <= 5 && site.output().dims,
                       "it is not over one to three axes") &&
         query.require(weights.has_fixed_shape() && count_of(weights.nominal_shape()) > 0,
                       "its weights have no fixed shape") &&
         query.require(site.dims(0)[1].is_fixed(), "its channels are not fixed");
}

bool require_changing_weights(Query& query) {
  const Site& site = query.site;
  return query.require(site.node().op == "ConvImageGradient" || !site.input(1).is_constant(),
                       "its weights are constant") &&
         require_trainable(query, site.input(1));
}

void offer_with_changing_weights(Query& query, double kernel_ns, Prepare prepare) {
  const size_t rank = query.site.rank(0);
  Candidate candidate = query.in_float32(kernel_ns, std::move(prepare));
  set_layouts(candidate, query.site, Layout::nhwc(rank), taps_first(rank));
  query.offer(std::move(candidate));
}

void offer_weights_gradient(Query& query, double kernel_ns, Bind bind) {
  const size_t rank = query.site.rank(0);
  Candidate candidate = query.in_float32(kernel_ns, binds_with([bind = std::move(bind)](const Site& site) {
                                           return product(site.dims(1)) != 0 ? bind(site) : Launch();
                                         }));
  candidate.inputs[0].layout = candidate.inputs[1].layout = Layout::nhwc(rank);
  candidate.outputs[0].layout = taps_first(rank);
  query.offer(std::move(candidate));
}

void offer_biased_sums(Query& query, double kernel_ns, std::function<BiasedSums(const ConvGeometry&)> bind) {
  const auto prepare = [bind = std::move(bind)](const Site& nominal) -> Bind {
    return [bind, epilogue = std::make_shared<const Epilogue>(nominal)](const Site& site) -> Launch {
      const ConvGeometry conv(site);
      if (count_of(conv.target()) == 0 || !epilogue->fits(site, count_of(conv.target()))) return {};
      return [epilogue, sum = bind(conv)](const Call& call) {
        sum(call, epilogue->finish(call, 0).bias);
        epilogue->complete(call);
      };
    };
  };
  const Site& site = query.site;
  const double element_ns = site.node().body ? traffic_ns(8) + Epilogue(site).element_ns() : 0;
  offer_with_changing_weights(query, kernel_ns + element_ns * site.output().nominal_count(), prepare);
}

TapLinks::TapLinks(const ConvGeometry& conv)
    : images_(conv.image[0]), runs_(conv.taps()), counts_(conv.taps()) {
  const Taps taps(conv.window, conv.image, conv.result);
  source_ = {taps.image_size(), conv.channels(), taps.step()};
  target_ = {taps.position_count(), conv.filters(), 1};
  if (conv.is_reversed) std::swap(source_, target_);
  for (const TapRun run : taps.runs(0, taps.position_count())) {
    runs_[run.tap].push_back(conv.is_reversed ? Run{run.position, run.element, run.length}
                                              : Run{run.element, run.position, run.length});
    if (std::exchange(counts_[run.tap], counts_[run.tap] + run.length) == 0) live_taps_.push_back(run.tap);
  }

  for (const Run& run : runs_ | std::views::join) {
    per_image_ += run.length;
    if (run.target == 0) lead_ = std::max(lead_, run.source);
  }
  std::ranges::sort(live_taps_, {}, [&](int64_t tap) { return std::pair(-counts_[tap], tap); });
}

Links TapLinks::within(int64_t tap, int64_t first, int64_t end) const {
  thread_local std::vector<Link> links;
  if (std::ssize(links) < end - first) links.resize(end - first);
  Link* next = links.data();
  const Side source = source_, target = target_;
  for (int64_t image = first / target.pixels; image * target.pixels < end; ++image) {
    const int64_t low = first - image * target.pixels, high = end - image * target.pixels;
    const auto is_early = [&](const Run& run) { return run.target + (run.length - 1) * target.step < low; };
    auto run = low <= 0 ? runs_[tap].begin() : std::ranges::partition_point(runs_[tap], is_early);
    for (; run != runs_[tap].end() && run->target < high; ++run) {
      const int64_t skipped = run->target < low ? divide_up(low - run->target, target.step) : 0;
      int64_t from = image * source.pixels + run->source + skipped * source.step;
      int64_t to = image * target.pixels + run->target + skipped * target.step;
      for (int64_t left = run->length - skipped; left > 0 && to < end;
           --left, from += source.step, to += target.step)
        *next++ = {from * source.channels, to * target.channels};
    }
  }
  return {links.data(), next};
}

Fetches& TapLinks::fetch(Channels sources, Channels targets, int64_t first, int64_t end) const {
  const auto source_of = [&](int64_t target) {
    const int64_t place =
        target / target_.pixels * source_.pixels + target % target_.pixels * source_.pixels / target_.pixels;
    return std::min(place + lead_, images_ * source_.pixels);
  };
  return Fetches::fresh()
      .add(sources.first + source_of(first) * source_.channels, source_of(end) - source_of(first),
           source_.channels, sources.count)
      .add(targets.first + first * target_.channels, std::min(end, this->targets()) - first, target_.channels,
           targets.count);
}

}  // namespace actorflow
