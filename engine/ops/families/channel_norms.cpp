// Normalisations of tensors whose axes are the batch, the channels, and then space.
#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/batch_sums.hpp"
#include "engine/ops/channels.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/moments.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

template <class T>
void normalize_plane(T* to, const T* from, int64_t length, T mean, T factor, T bias) {
  vector_loop(length, [=](int64_t i) { to[i] = (from[i] - mean) * factor + bias; });
}

Dim channels_of(const Site& site) {
  check(site.rank(0) >= 2, "the input needs a batch axis and a channel axis");
  return site.dims(0)[1];
}

void check_parameters(const Site& site, const Dims& wanted) {
  for (size_t port = 1; port < site.input_count(); ++port) {
    check(may_equal(site.dims(port), wanted), "input {} must have shape {}, not {}", port, wanted,
          site.dims(port));
  }
}

void batch_norm_types(Site& site) {
  site.require_same_dtype({1, 2});
  site.require_same_dtype({3, 4});
  for (size_t port = 1; port < site.output_count(); ++port) {
    check(measures_batch(site) || !site.has_output(port),
          "it has statistics as outputs without training_mode");
    site.set_dtype(port, site.dtype(3));
  }
}

void batch_norm_shapes(Site& site) {
  const Dims dims = site.dims(0);
  Dims features{dims.size() == 1 ? 1 : channels_of(site)};
  if (!site.attributes().flag("spatial", true) && dims.size() > 2)
    features.assign(dims.begin() + 1, dims.end());
  site.set_dims(0, dims);
  for (size_t port = 1; port < site.output_count(); ++port) site.set_dims(port, features);
  check_parameters(site, features);
}

// Replaces the running statistics with the batch's own, and supplies the outputs that hold either.
template <class T>
void measure_batch(const Call& call, AxisSplit split, Reals& means, Reals& variances) {
  const T* input = call.input(0).data<T>();
  const double momentum = call.attributes().real("momentum", 0.9F);
  Reals running_means = means, running_variances = variances;
  parallel_for(split.size, 0.6 * split.outer * split.inner, [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      const Moments batch =
          moments_of(input + c * split.inner, split.inner, split.outer, split.size * split.inner);
      means[c] = batch.mean;
      variances[c] = batch.variance;
      running_means[c] = std::lerp(batch.mean, running_means[c], momentum);
      running_variances[c] = std::lerp(batch.variance, running_variances[c], momentum);
    }
  });
  const std::array statistics{&running_means, &running_variances, &means, &variances};
  for (size_t port = 1; port <= statistics.size(); ++port) {
    if (call.has_output(port)) cast_into(call.output(port), Tensor::list(*statistics[port - 1]));
  }
}

template <class T>
void batch_norm(const Call& call) {
  const Tensor& input = call.input(0);
  const int64_t batch = input.shape()[0], features = call.input(1).count();
  const AxisSplit split{batch, features, input.count() / std::max<int64_t>(batch * features, 1)};
  Reals factors = call.reals(1), biases = call.reals(2), means = call.reals(3), variances = call.reals(4);
  if (measures_batch(call)) measure_batch<T>(call, split, means, variances);
  const double epsilon = epsilon_of(call);
  for (int64_t c = 0; c < features; ++c) factors[c] /= std::sqrt(variances[c] + epsilon);
  const T* from = input.data<T>();
  T* to = call.output().data<T>();
  parallel_for(batch * features, 2 + simple_element_ns * split.inner, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin, c = begin % features; plane < end;
         ++plane, c = c + 1 == features ? 0 : c + 1) {
      const int64_t at = plane * split.inner;
      normalize_plane<T>(to + at, from + at, split.inner, means[c], factors[c], biases[c]);
    }
  });
}

void compute_batch_norm(const Call& call) {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { batch_norm<T>(call); });
}

// The scale and the bias have an element for each channel, or one for each group.
void normalize_groups(const Call& call, int64_t groups) {
  const AxisSplit split = split_at(call.input(0).shape(), 1);
  const int64_t members = split.size / groups, sharing = split.size / call.input(1).count();
  const int64_t length = members * split.inner;
  const double epsilon = epsilon_of(call);
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() {
    const T *from = call.input(0).data<T>(), *scale = call.input(1).data<T>(),
            *bias = call.input(2).data<T>();
    T* to = call.output().data<T>();
    parallel_for(split.outer * groups, length, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const Moments moments = moments_of(from + group * length, length);
        const double factor = moments.inverse_deviation(epsilon);
        for (int64_t plane = group * members; plane < (group + 1) * members; ++plane) {
          const int64_t at = plane * split.inner, c = plane % split.size / sharing;
          normalize_plane<T>(to + at, from + at, split.inner, moments.mean, factor * scale[c], bias[c]);
        }
      }
    });
  });
}

void instance_norm_shapes(Site& site) {
  rules::same_shape(site);
  check_parameters(site, {channels_of(site)});
}

void group_norm_shapes(Site& site) {
  rules::same_shape(site);
  const Dim channels = channels_of(site);
  const int64_t groups = site.attributes().integer("num_groups");
  check(groups > 0 && (!channels.is_fixed() || channels.size() % groups == 0),
        "{} channels do not split into {} groups", channels, groups);
  check_parameters(site, {site.opset() < 21 ? groups : channels});
}

void local_response_shapes(Site& site) {
  channels_of(site);
  check(site.attributes().integer("size") > 0, "size must be positive");
  rules::same_shape(site);
}

template <class T>
void local_response_norm(const Call& call) {
  const AxisSplit split = split_at(call.input(0).shape(), 1);
  const int64_t size = call.attributes().integer("size");
  const T weight = call.attributes().real("alpha", 1e-4F) / size;
  const T beta = call.attributes().real("beta", 0.75), bias = call.attributes().real("bias", 1);
  parallel_for(split.outer * split.size, library_call_ns * split.inner, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const T* from = call.input(0).data<T>() + plane * split.inner;
      T* to = call.output().data<T>() + plane * split.inner;
      const int64_t c = plane % split.size;
      std::fill_n(to, split.inner, 0);
      for (int64_t step = -std::min(c, (size - 1) / 2); step <= std::min(split.size - 1 - c, size / 2);
           ++step) {
        const T* neighbour = from + step * split.inner;
        vector_loop(split.inner, [=](int64_t i) { to[i] += neighbour[i] * neighbour[i]; });
      }
      for (int64_t i = 0; i < split.inner; ++i) to[i] = from[i] * std::pow(bias + weight * to[i], -beta);
    }
  });
}

void compute_local_response_norm(const Call& call) {
  dispatch<dtypes::floats>(call.dtype(0), [&]<class T>() { local_response_norm<T>(call); });
}

// A tensor with its mean along some axes taken out, and then its deviation.
class Standardized {
 public:
  Standardized(Backward& b, Symbol x, const Integers& axes) : b_(b), axes_(b.integers(axes)) {
    const Symbol centred = x - mean(x);
    factor_ = 1 / b.op("Sqrt", {mean(centred * centred) + epsilon_of(b.site())});
    value = centred * factor_;
  }

  /// At the tensor, from that at `value`.
  Symbol gradient(Symbol dy) const { return (dy - mean(dy) - value * mean(dy * value)) * factor_; }

  Symbol value;

 private:
  Symbol mean(Symbol x) const { return b_.op("ReduceMean", {x, axes_}); }

  Backward& b_;
  Symbol axes_, factor_;
};

// Sees the input as the batch, the features, and what else there is.
void batch_norm_gradient(Backward& b) {
  for (size_t port = 1; port < b.site().output_count(); ++port)
    check<Unsupported>(!b.has_gradient(port), "the loss depends on its statistics");
  const Symbol x = b.input(0), dy = b.gradient();
  const auto spread = [&](size_t port) {
    const Symbol features = b.cast(b.input(port), x.dtype());
    Integers axes(std::max<int64_t>(x.rank() - 1 - features.rank(), 0));
    std::iota(axes.begin(), axes.end(), features.rank());
    return axes.empty() ? features : b.op("Unsqueeze", {features, b.integers(axes)});
  };
  const Integers axes = b.input(1).rank() > 1 || x.rank() == 1 ? Integers{0} : axes_across_channels(x);
  const auto give_sum = [&](size_t port, Symbol terms) {
    if (b.wants(port))
      b.give(port, b.cast(b.reshape_like(b.sum(terms, axes), b.input(port)), b.input(port).dtype()));
  };
  give_sum(2, dy);
  if (measures_batch(b.site())) {
    const Standardized standard(b, x, axes);
    b.give(0, standard.gradient(dy * spread(1)));
    give_sum(1, dy * standard.value);
    for (size_t port : {3, 4}) b.give_nothing(port);
    return;
  }
  const Symbol inverse = 1 / b.op("Sqrt", {spread(4) + epsilon_of(b.site())});
  const Symbol dx = dy * (spread(1) * inverse), standard = (x - spread(3)) * inverse;
  b.give(0, dx);
  give_sum(1, dy * standard);
  give_sum(3, -dx);
  give_sum(4, dx * standard * inverse * -0.5);
}

// Sees the input as the batch, the groups, their members, and space. Each row of the parameters is a group's.
void groups_gradient(Backward& b, Dim groups) {
  check<Unsupported>(groups.is_fixed() && b.input(0).dims()[1].is_fixed(),
                     "its channels are not known before the run");
  const Integers shape{0, groups.size(), b.input(0).dims()[1].size() / std::max<int64_t>(groups.size(), 1),
                       -1};
  const Symbol x = b.op("Reshape", {b.input(0), b.integers(shape)}), dy = b.reshape_like(b.gradient(), x);
  const Symbol scale = b.op("Reshape", {b.input(1), b.integers({groups.size(), -1, 1})});
  const Standardized standard(b, x, {2, 3});
  b.give(0, b.reshape_like(standard.gradient(dy * scale), b.input(0)));
  b.give(1, b.reshape_like(b.sum_to(dy * standard.value, scale), b.input(1)));
  b.give(2, b.reshape_like(b.sum_to(dy, scale), b.input(2)));
}

void local_response_gradient(Backward& b) {
  const int64_t size = b.attributes().integer("size"), before = (size - 1) / 2, after = size / 2;
  const double alpha = b.attributes().real("alpha", 1e-4F), beta = b.attributes().real("beta", 0.75);
  const Symbol x = b.input(0), dy = b.gradient();
  const auto mean_of_neighbours = [&](Symbol terms, int64_t first, int64_t last) {
    const Symbol image =
        b.op("Unsqueeze", {b.op("Reshape", {terms, b.integers({0, 0, -1})}), b.integers({1})});
    const Attributes window{
        {"kernel_shape", Integers{size, 1}}, {"pads", Integers{first, 0, last, 0}}, {"count_include_pad", 1}};
    return b.reshape_like(b.op("AveragePool", {image}, window), x);
  };
  const Symbol base = mean_of_neighbours(x * x, before, after) * alpha + b.attributes().real("bias", 1);
  const Symbol direct = dy * b.op("Pow", {base, b.scalar(-beta, x.dtype())});
  // The channels that have this one as a neighbour lie the other way round.
  b.give(0, direct - x * mean_of_neighbours(direct * x / base, /*first=*/after, /*last=*/before) *
                         (2 * alpha * beta));
}

const OperatorFamily family{
    "Normalisation",
    {
        {.name = "BatchNormalization",
         .inputs = {5},
         .outputs = {1, 5},
         .types = batch_norm_types,
         .shapes = batch_norm_shapes,
         .compute = compute_batch_norm,
         .gradient = batch_norm_gradient},
        {.name = "InstanceNormalization",
         .inputs = {3},
         .types = rules::same_dtypes,
         .shapes = instance_norm_shapes,
         .compute = [](const Call& call) { normalize_groups(call, call.input(0).shape()[1]); },
         .gradient = [](Backward& b) { groups_gradient(b, b.input(0).dims()[1]); }},
        {.name = "GroupNormalization",
         .inputs = {3},
         .types = rules::same_dtypes,
         .shapes = group_norm_shapes,
         .compute = [](const Call& call) { normalize_groups(call, call.attributes().integer("num_groups")); },
         .gradient = [](Backward& b) { groups_gradient(b, b.attributes().integer("num_groups")); }},
        {.name = "LRN",
         .shapes = local_response_shapes,
         .compute = compute_local_response_norm,
         .gradient = local_response_gradient},
    }};

}  // namespace
}  // namespace actorflow
