// The operators of ai.onnx.ml that pick, join, fill in and scale columns of features.
#include <algorithm>

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/feature_products.hpp"
#include "engine/ops/features.hpp"
#include "engine/ops/indices.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

void extractor_shapes(Site& site) {
  Dims dims = site.dims(0);
  check(!dims.empty(), "the input must have an axis");
  dims.back() = product(site.dims(1));
  if (dims.size() == 1) dims.insert(dims.begin(), 1);
  site.set_dims(0, std::move(dims));
}

void extract(const Call& call) {
  const Tensor& input = call.input(0);
  const Integers columns = resolve_indices(call.input(1), input.shape().back());
  gather_rows(call.output(), input, columns, input.count() / input.shape().back());
}

void binarize(const Call& call) {
  const double threshold = call.attributes().real("threshold", 0);
  dispatch<feature_dtypes>(call.dtype(0), [&]<class T>() {
    map_input<T>(call, [threshold](T x) { return static_cast<double>(x) > threshold ? 1 : 0; });
  });
}

void joined_shapes(Site& site) {
  const Integers widths = site.attributes().integers("inputdimensions");
  check(widths.size() == site.input_count(), "it has {} inputdimensions", widths.size());
  Dim rows = row_count(site), columns = 0;
  for (size_t port = 0; port < widths.size(); ++port) {
    check(widths[port] >= 0, "inputdimensions {} has a negative size", widths);
    rows = unify(rows, row_count(site, port));
    columns = columns + widths[port];
  }
  site.set_dims(0, {rows, columns});
}

// An input is cut to its width, or padded with zeros.
void join(const Call& call) {
  const Tensor& output = call.output();
  output.fill_with_zeros();
  const int64_t rows = output.shape()[0];
  int64_t start = 0;
  for (size_t port = 0; int64_t width : call.attributes().integers("inputdimensions")) {
    const Tensor input = cast(call.input(port++), DType::float32);
    const int64_t given = input.count() / rows;
    copy_strided(output.bytes() + start * sizeof(float), {output.shape()[1], 1}, input.bytes(), {given, 1},
                 {rows, std::min(given, width)}, sizeof(float));
    start += width;
  }
}

// Keeps the shape, and checks that each table has one value, or one for each feature.
void column_shapes(Site& site, TableNames names) {
  rules::same_shape(site);
  const Dims dims = site.dims(0);
  for (std::string_view name : names) {
    const int64_t size = table_size(site.attributes(), {name});
    check(size <= 1 || (!dims.empty() && may_equal(dims.back(), size)),
          "'{}' has {} values, and needs one, or one for each feature", name, size);
  }
}

Compute prepare_imputer(const Operands& node) {
  const Attributes& attributes = node.attributes();
  const bool is_real = dtypes::any_floats.contains(node.dtype(0));
  const Tensor values = table(attributes, {is_real ? "imputed_value_floats" : "imputed_value_int64s"});
  check(values.count() != 0, "it has no values to impute");
  const Tensor missing = table(attributes, {is_real ? "replaced_value_float" : "replaced_value_int64"},
                               Tensor::scalar<int64_t>(0));
  const DType dtype = dtypes::halves.contains(node.dtype(0)) ? DType::float32 : node.dtype(0);
  return [values = cast(values, dtype), missing = cast(missing, dtype)](const Call& call) {
    dispatch<feature_dtypes>(call.dtype(0), [&]<class T>() {
      const T marker = *missing.data<T>();
      const bool replaces_nan = std::isnan(marker);
      map_elements<T, T, T>(call.output(), {&call.input(0), &values}, [=](T x, T imputed) {
        return (x == marker) | (replaces_nan & std::isnan(x)) ? imputed : x;
      });
    });
  };
}

Compute prepare_scaler(const Operands& node) {
  const DType dtype = node.dtype(0) == DType::float64 ? DType::float64 : DType::float32;
  const Tensor offsets = cast(table(node.attributes(), {"offset"}, Tensor::scalar(0.F)), dtype);
  const Tensor scales = cast(table(node.attributes(), {"scale"}, Tensor::scalar(1.F)), dtype);
  check(offsets.count() != 0 && scales.count() != 0, "its offset or its scale is empty");
  return [=](const Call& call) {
    const Tensor input = cast(call.input(0), dtype);
    dispatch<dtypes::floats>(dtype, [&]<class T>() {
      map_elements<float, T, T, T>(call.output(), {&input, &offsets, &scales},
                                   [](T x, T offset, T scale) { return (x - offset) * scale; });
    });
  };
}

void normalizer_shapes(Site& site) {
  row_count(site);
  rules::same_shape(site);
}

Compute prepare_normalizer(const Operands& node) {
  return [norm = static_cast<FeatureNorm>(node.attributes().choice("norm", {"MAX", "L1", "L2"}))](
             const Call& call) {
    const Tensor input = cast(call.input(0), DType::float32);
    const int64_t width = input.shape().back();
    parallel_for(input.count() / width, 5 + 0.2 * width, [&](int64_t begin, int64_t end) {
      normalize_rows(call.output().data<float>() + begin * width, input.data<float>() + begin * width,
                     end - begin, width, norm);
    });
  };
}

const OperatorFamily family{
    "Features",
    {
        {.name = "ai.onnx.ml::ArrayFeatureExtractor",
         .inputs = {2},
         .kind = Kind::moves_data,
         .dtypes = dtypes::all,
         .types = [](Site& site) { require_indices(site, 1); },
         .shapes = extractor_shapes,
         .compute = extract},
        {.name = "ai.onnx.ml::Binarizer",
         .dtypes = feature_dtypes,
         .shapes = rules::same_shape,
         .compute = binarize},
        {.name = "ai.onnx.ml::FeatureVectorizer",
         .inputs = {1, Arity::any},
         .dtypes = feature_dtypes,
         .types = rules::yields(DType::float32),
         .shapes = joined_shapes,
         .compute = join},
        {.name = "ai.onnx.ml::Imputer",
         .dtypes = feature_dtypes,
         .shapes = [](Site& site) { column_shapes(site, {"imputed_value_floats", "imputed_value_int64s"}); },
         .prepare = prepare_imputer},
        {.name = "ai.onnx.ml::Scaler",
         .dtypes = feature_dtypes,
         .types = rules::yields(DType::float32),
         .shapes = [](Site& site) { column_shapes(site, {"offset", "scale"}); },
         .prepare = prepare_scaler},
        {.name = "ai.onnx.ml::Normalizer",
         .dtypes = feature_dtypes,
         .types = rules::yields(DType::float32),
         .shapes = normalizer_shapes,
         .prepare = prepare_normalizer},
    }};

}  // namespace
}  // namespace actorflow
