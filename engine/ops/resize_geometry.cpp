#include "engine/ops/resize_geometry.hpp"

#include <cmath>

#include "engine/ops/axes.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

constexpr size_t region_port = 1, scales_port = 2, sizes_port = 3;

enum class Mapping : uint8_t {
  half_pixel,
  symmetric,
  pytorch,
  align_corners,
  asymmetric,
  pixel_centre,
  crop
};

Mapping mapping_of(const Operands& node) {
  if (is_early_resize(node)) return Mapping::asymmetric;
  return static_cast<Mapping>(
      node.attributes().choice("coordinate_transformation_mode",
                               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
}

// Opset 11 leaves an input out by making it empty.
bool is_given(const Operands& node, size_t port) {
  return node.has_input(port) && product(node.dims(port)) != 0;
}

Dim whole_size(double size, bool is_fixed) {
  const auto whole = cast_number<int64_t>(size);
  return is_fixed ? whole : Dim::unknown(whole);
}

void apply_scales(std::span<ResizedAxis> axes, const Reals& scales) {
  check(scales.size() == axes.size(), "it needs {} scales, and has {}", axes.size(), scales.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& axis = axes[i];
    axis.scale = scales[i];
    check(axis.scale > 0 && std::isfinite(axis.scale), "scale {} must be positive and finite", axis.scale);
    if (axis.scale == std::floor(axis.scale)) {
      axis.output = axis.input * cast_number<int64_t>(axis.scale);
      axis.width = static_cast<double>(axis.output.size());
    } else {
      // Scales are float32, and only in that precision is 10 times 0.7 not less than 7.
      axis.width = static_cast<float>(axis.scale * static_cast<double>(axis.input.size()));
      axis.output = whole_size(axis.width, axis.input.is_fixed());
    }
  }
}

void apply_sizes(std::span<ResizedAxis> axes, const Dims& sizes) {
  check(sizes.size() == axes.size(), "it needs {} sizes, and has {}", axes.size(), sizes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    ResizedAxis& axis = axes[i];
    axis.output = sizes[i];
    axis.width = static_cast<double>(sizes[i].size());
    axis.scale = axis.input.size() == 0 ? 1 : axis.width / static_cast<double>(axis.input.size());
  }
}

void keep_aspect_ratio(std::span<ResizedAxis> axes, bool not_larger) {
  const auto [least, most] = std::ranges::minmax(axes, {}, &ResizedAxis::scale);
  const double scale = not_larger ? least.scale : most.scale;
  const bool is_fixed = std::ranges::all_of(
      axes, [](const ResizedAxis& axis) { return axis.input.is_fixed() && axis.output.is_fixed(); });
  for (ResizedAxis& axis : axes) {
    axis.scale = scale;
    axis.width = scale * static_cast<double>(axis.input.size());
    axis.output = whole_size(std::round(axis.width), is_fixed);
  }
}

template <class Real>
Real source_position(Mapping mapping, const ResizedAxis& axis, Real place) {
  constexpr Real half = 0.5;
  const auto scale = static_cast<Real>(axis.scale), width = static_cast<Real>(axis.width);
  const auto input = static_cast<Real>(axis.input.size()), output = static_cast<Real>(axis.output.size());
  switch (mapping) {
    case Mapping::symmetric:
      return input / 2 * (1 - output / width) + (place + half) / scale - half;
    case Mapping::pytorch:
      return output > 1 ? (place + half) / scale - half : 0;
    case Mapping::align_corners:
      return output > 1 ? place * (input - 1) / (output - 1) : 0;
    case Mapping::asymmetric:
      return place / scale;
    case Mapping::pixel_centre:
      return (place + half) / scale;
    default:
      return (place + half) / scale - half;
  }
}

template <class Real>
ResizeSources crop_sources(const ResizedAxis& axis, Real start, Real end) {
  const auto last = static_cast<Real>(axis.input.size() - 1),
             steps = static_cast<Real>(axis.output.size() - 1);
  ResizeSources sources;
  for (int64_t place = 0; place < axis.output.size(); ++place) {
    const Real position = steps > 0 ? start * last + static_cast<Real>(place) * (end - start) * last / steps
                                    : (start + end) * last / 2;
    const bool is_inside = position >= 0 && position <= last;
    sources.positions.push_back(is_inside ? position : 0);
    if (!is_inside) sources.outside.push_back(place);
  }
  return sources;
}

}  // namespace

std::vector<ResizedAxis> resized_axes(const Operands& node) {
  const Dims dims = node.dims(0);
  const Attributes& attributes = node.attributes();
  const auto listed = attributes.has("axes") ? std::optional(attributes.integers("axes")) : std::nullopt;
  std::vector<ResizedAxis> axes;
  for (int64_t axis : distinct_axes(listed, dims.size(), dims.size()))
    axes.push_back({static_cast<size_t>(axis), dims[axis]});
  if (is_early_resize(node)) {
    apply_scales(axes, node.has_input(1) ? node.reals(1) : attributes.reals("scales"));
  } else if (is_given(node, sizes_port)) {
    check(!node.has_input(scales_port) || may_equal(product(node.dims(scales_port)), 0),
          "it has both scales and sizes");
    apply_sizes(axes, node.elements(sizes_port));
    const size_t policy =
        attributes.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy != 0 && !axes.empty()) keep_aspect_ratio(axes, policy == 1);
  } else {
    check(node.has_input(scales_port), "it has neither scales nor sizes");
    apply_scales(axes, node.reals(scales_port));
  }
  return axes;
}

template <class Real>
ResizeSources resize_sources(const Operands& node, std::span<const ResizedAxis> axes, size_t index) {
  const Mapping mapping = mapping_of(node);
  const ResizedAxis& axis = axes[index];
  if (mapping == Mapping::crop) {
    if (!is_given(node, region_port)) return crop_sources<Real>(axis, 0, 1);
    const Reals region = node.reals(region_port);
    check(region.size() == 2 * axes.size(), "the region must have two numbers for each of {} axes",
          axes.size());
    return crop_sources<Real>(axis, region[index], region[axes.size() + index]);
  }
  // An axis that keeps its size is left alone, although `tf_half_pixel_for_nn` would shift it.
  const Mapping used = axis.scale == 1 ? Mapping::asymmetric : mapping;
  Reals positions(axis.output.size());
  for (size_t place = 0; place < positions.size(); ++place)
    positions[place] = source_position(used, axis, static_cast<Real>(place));
  return {std::move(positions), {}};
}

template ResizeSources resize_sources<float>(const Operands&, std::span<const ResizedAxis>, size_t);
template ResizeSources resize_sources<double>(const Operands&, std::span<const ResizedAxis>, size_t);

}  // namespace actorflow
