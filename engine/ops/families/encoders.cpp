// The operators of ai.onnx.ml that look categories up, and those that make and read maps.
#include <numeric>

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/indices.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/tables.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/tensor/containers.hpp"
#include "engine/tensor/strings.hpp"

namespace actorflow {
namespace {

constexpr DTypeSet categories{DType::float32, DType::float64, DType::int16,
                              DType::int32,   DType::int64,   DType::string};

const TableNames key_names{"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"};
const TableNames value_names{"values_tensor", "values_strings", "values_int64s", "values_floats"};

Tensor default_label(const Attributes& attributes, DType dtype) {
  const Tensor given =
      dtype == DType::string
          ? table(attributes, {"default_tensor", "default_string"}, make_strings({}, Texts{"_Unused"}))
      : dtypes::any_floats.contains(dtype)
          ? table(attributes, {"default_tensor", "default_float"}, Tensor::scalar(-0.F))
          : table(attributes, {"default_tensor", "default_int64"}, Tensor::scalar<int64_t>(-1));
  check(given.count() == 1, "its default must be one value, not {}", given);
  return cast(given, dtype);
}

Compute encoder(const Operands& node, const Tensor& keys, const Tensor& values) {
  check(keys.count() == values.count(), "it has {} keys and {} values", keys.count(), values.count());
  // The default follows the values, at the place that the dictionary gives for an unknown key.
  const Tensor labels(values.dtype(), {values.count() + 1}),
      unknown = default_label(node.attributes(), values.dtype());
  copy_bytes(labels.bytes(), values.bytes(), values.byte_size());
  copy_bytes(labels.bytes() + values.byte_size(), unknown.bytes(), unknown.byte_size());
  own_strings(labels);
  return [labels, dictionary = std::make_shared<const Dictionary>(keys)](const Call& call) {
    gather_rows(call.output().reshaped({call.output().count()}), labels,
                dictionary->places_of(call.input(0)));
  };
}

// CategoryMapper, and LabelEncoder in its first version, go from strings to integers or the other way.
void two_way_types(Site& site) {
  check(site.dtype(0) == DType::string || site.dtype(0) == DType::int64, "it takes strings or int64");
  site.set_dtype(0, site.dtype(0) == DType::string ? DType::int64 : DType::string);
}

Compute two_way_encoder(const Operands& node, const Tensor& strings, const Tensor& integers) {
  return node.dtype(0) == DType::string ? encoder(node, strings, integers) : encoder(node, integers, strings);
}

Compute prepare_category_mapper(const Operands& node) {
  return two_way_encoder(node, table(node.attributes(), {"cats_strings"}),
                         table(node.attributes(), {"cats_int64s"}));
}

void label_types(Site& site) {
  if (site.attributes().has("classes_strings")) return two_way_types(site);
  const DType keys = table_dtype(site.attributes(), key_names);
  check((keys == DType::string) == (site.dtype(0) == DType::string) &&
            dtypes::any_floats.contains(keys) == dtypes::any_floats.contains(site.dtype(0)),
        "its keys are {}", keys);
  site.set_dtype(0, table_dtype(site.attributes(), value_names));
}

Compute prepare_label_encoder(const Operands& node) {
  const Attributes& attributes = node.attributes();
  if (!attributes.has("classes_strings"))
    return encoder(node, table(attributes, key_names), table(attributes, value_names));
  const Tensor classes = table(attributes, {"classes_strings"});
  Integers numbers(classes.count());
  std::iota(numbers.begin(), numbers.end(), 0);
  return two_way_encoder(node, classes, Tensor::list(numbers));
}

std::string_view one_hot_table(const Operands& node) {
  return node.dtype(0) == DType::string ? "cats_strings" : "cats_int64s";
}

void one_hot_shapes(Site& site) {
  Dims dims = site.dims(0);
  dims.emplace_back(table_size(site.attributes(), {one_hot_table(site)}));
  site.set_dims(0, std::move(dims));
}

Compute prepare_one_hot(const Operands& node) {
  const auto dictionary = std::make_shared<const Dictionary>(table(node.attributes(), {one_hot_table(node)}));
  return [dictionary, allows_unknown = node.attributes().flag("zeros", true)](const Call& call) {
    call.output().fill_with_zeros();
    float* features = call.output().data<float>();
    const Tensor& input = call.input(0);
    const Tensor reals = dtypes::any_floats.contains(input.dtype()) ? cast(input, DType::float64) : Tensor();
    for (int64_t index = 0; int64_t place : dictionary->places_of(input)) {
      // As an integer, a missing value would be category 0.
      if (place < dictionary->size() && !(reals && std::isnan(reals.data<double>()[index]))) {
        features[index * dictionary->size() + place] = 1;
      } else if (!allows_unknown) {
        fail("{:?} is not one of its categories", to_strings(cast(input, DType::string))[index]);
      }
      ++index;
    }
  };
}

const TableNames label_names{"classlabels_strings", "classlabels_int64s"};

void zip_shapes(Site& site) {
  site.outputs[0] = {sequence_of(map_of(table_dtype(site.attributes(), label_names), DType::float32)),
                     Dims{}};
  const int64_t labels = table_size(site.attributes(), label_names);
  const Dims dims = site.dims(0);
  check((dims.size() == 1 || dims.size() == 2) && may_equal(dims.back(), labels),
        "the input must have 1 or 2 axes, and a column for each of its {} labels", labels);
}

Compute prepare_zip(const Operands& node) {
  const Tensor labels = table(node.attributes(), label_names);
  const Integers order = key_order(labels);
  const Tensor keys = take(labels, 0, order);
  own_strings(keys);
  const bool is_in_order = std::ssize(order) == labels.count() && std::ranges::is_sorted(order);
  return [=](const Call& call) {
    const Tensor& input = call.input(0);
    const Tensor rows = input.rank() == 2 ? input : input.reshaped({1, input.count()});
    contents_of(call.output()) = {keys, is_in_order ? rows.clone() : take(rows, 1, order)};
  };
}

// The dtype of the values in input 0.
DType map_value(const Site& site, DType key) {
  const DType map = site.dtype(0);
  check(holds_maps(map) && !is_sequence(map) && key_dtype(map) == key, "the input must be a map with {} keys",
        key);
  return item_dtype(map);
}

// Copies each value to its place in the output, unless that is past the end.
void scatter_values(const Tensor& output, const Tensor& values, const Integers& places) {
  const int64_t size = size_of(output.dtype());
  for (int64_t index = 0; index < values.count(); ++index) {
    if (places[index] < output.count())
      copy_bytes(output.bytes() + places[index] * size, values.bytes() + index * size, size);
  }
  own_strings(output);
}

const TableNames vocabulary_names{"string_vocabulary", "int64_vocabulary"};

void vectorizer_shapes(Site& site) {
  site.outputs[0] = {map_value(site, table_dtype(site.attributes(), vocabulary_names)),
                     Dims{1, table_size(site.attributes(), vocabulary_names)}};
}

Compute prepare_vectorizer(const Operands& node) {
  return [words = std::make_shared<const Dictionary>(table(node.attributes(), vocabulary_names))](
             const Call& call) {
    call.output().fill_with_zeros();
    scatter_values(call.output(), values_of(call.input(0)), words->places_of(keys_of(call.input(0))));
  };
}

bool is_sparse(const Operands& node) {
  return node.attributes().choice("map_form", {"DENSE", "SPARSE"}) == 1;
}

DType cast_target(const Operands& node) {
  constexpr DType targets[] = {DType::float32, DType::string, DType::int64};
  return targets[node.attributes().choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
}

void cast_map_shapes(Site& site) {
  map_value(site, DType::int64);
  site.set_dtype(0, cast_target(site));
  site.set_dims(0, {1, is_sparse(site) ? site.attributes().integer("max_map", 1) : Dim::unknown()});
}

void cast_map(const Call& call) {
  const Tensor values = cast(values_of(call.input(0)), cast_target(call));
  if (!is_sparse(call)) return call.set_output(0, values.reshaped({1, values.count()}));
  const Integers places = to_integers(keys_of(call.input(0)));
  check(places.empty() || places[0] >= 0, "a key is negative");
  const Tensor zero = cast(Tensor::scalar<int64_t>(0), values.dtype());
  fill_with(call.output(), zero.bytes());
  scatter_values(call.output(), values, places);
}

const OperatorFamily family{"Categories and maps",
                            {
                                {.name = "ai.onnx.ml::LabelEncoder",
                                 .dtypes = categories,
                                 .types = label_types,
                                 .shapes = rules::same_shape,
                                 .prepare = prepare_label_encoder},
                                {.name = "ai.onnx.ml::CategoryMapper",
                                 .dtypes = {DType::int64, DType::string},
                                 .types = two_way_types,
                                 .shapes = rules::same_shape,
                                 .prepare = prepare_category_mapper},
                                {.name = "ai.onnx.ml::OneHotEncoder",
                                 .dtypes = categories,
                                 .types = rules::yields(DType::float32),
                                 .shapes = one_hot_shapes,
                                 .prepare = prepare_one_hot},
                                {.name = "ai.onnx.ml::ZipMap",
                                 .kind = Kind::runtime,
                                 .dtypes = {DType::float32},
                                 .shapes = zip_shapes,
                                 .prepare = prepare_zip},
                                {.name = "ai.onnx.ml::DictVectorizer",
                                 .dtypes = dtypes::containers,
                                 .shapes = vectorizer_shapes,
                                 .prepare = prepare_vectorizer},
                                {.name = "ai.onnx.ml::CastMap",
                                 .dtypes = dtypes::containers,
                                 .shapes = cast_map_shapes,
                                 .compute = cast_map},
                            }};

}  // namespace
}  // namespace actorflow
