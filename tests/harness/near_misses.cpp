#include "harness/near_misses.hpp"

#include <algorithm>
#include <cmath>

#include "engine/tensor/cast.hpp"
#include "engine/tensor/random.hpp"

namespace actorflow::test {
namespace {

constexpr double infinity = INFINITY, nan = NAN;

class Writer {
 public:
  Writer(uint64_t seed, const Rendering& rendering) : random_(seed), rendering_(rendering) {
    constexpr std::array patterns{&Writer::attention,     &Writer::attention,    &Writer::matmul_epilogue,
                                  &Writer::conv_epilogue, &Writer::conv_scales,  &Writer::conv_chain,
                                  &Writer::channel_picks, &Writer::graph_kernel, &Writer::transposes,
                                  &Writer::split_product, &Writer::duplicates};
    has_special_values_ = chance(2);
    g.gives({(this->*patterns[seed % patterns.size()])()});
  }

  TestGraph g;

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_.bits(draws_++) % limit); }
  bool chance(int64_t one_in) { return below(one_in) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  // What the pattern wants, or now and then something near it.
  template <class T>
  T mostly(T wanted, std::initializer_list<T> near) {
    return chance(6) ? one_of(near) : std::move(wanted);
  }

  Tensor values(const Shape& shape, double scale, double offset = 0) {
    const Tensor drawn =
        cast(cast(noise(shape, random_.bits(draws_++), scale), DType::float16), DType::float64);
    const RandomStream shifts(rendering_.jitter_seed + draws_);
    for (uint64_t index = 0; double& value : drawn.values<double>()) {
      if (offset != 0) value = offset + std::round(std::abs(value) * 64) / 64;
      value *= 1 + rendering_.jitter * (2 * shifts.uniform(index++) - 1);
    }
    return drawn;
  }
  Wire constant(const Tensor& tensor) { return g.constant(cast(tensor, rendering_.dtype)); }
  Wire weight(const Shape& shape, int64_t depth = 1) { return constant(values(shape, 1 / std::sqrt(depth))); }
  Wire scalar(double wanted) {
    const double value = chance(8) ? one_of({0.0, -0.0, -1.0, 1.0, 3.0, infinity, -infinity, nan}) : wanted;
    return constant(Tensor::of(chance(8) ? Shape{1} : Shape{}, Reals{value}));
  }
  Wire input(const Shape& shape, const std::optional<Shape>& declared = {}) {
    const Tensor tensor = values(shape, 1);
    const auto all = tensor.values<double>();
    if (has_special_values_ && chance(2)) {
      const double special = one_of({nan, -nan, infinity, -infinity, 0.0, -0.0, 0x1p-24, 32.0});
      const int64_t first = below(tensor.count());
      std::fill_n(all.begin() + first,
                  std::min(one_of({int64_t{1}, int64_t{1}, shape.back()}), tensor.count() - first), special);
    }
    Shape open = shape;
    if (chance(3) && shape.size() > 2) open[0] = any_size;
    return g.fed(cast(tensor, rendering_.dtype), declared.value_or(open));
  }
  Wire operand(const Shape& shape) { return chance(2) ? input(shape) : weight(shape); }
  Shape broadcastable(Shape shape) {
    for (int64_t& size : shape) size = chance(3) ? 1 : size;
    shape.erase(shape.begin(), shape.begin() + below(std::ssize(shape)));
    return shape;
  }

  Wire op(const std::string& name, const std::vector<Wire>& inputs, const Attributes& attributes = {}) {
    const Wire result = g.op(name, inputs, attributes);
    if (chance(16)) g.gives({result});
    return result;
  }
  Wire either_way(const std::string& name, Wire a, Wire b) {
    return chance(3) ? op(name, {b, a}) : op(name, {a, b});
  }
  Wire transposed(Wire x, const Integers& order) { return op("Transpose", {x}, {{"perm", order}}); }
  Wire reshaped(Wire x, const Shape& shape) { return op("Reshape", {x, g.list(shape)}); }

  Wire activation(Wire x) {
    switch (below(8)) {
      case 0:
        return x;
      case 1:
        return op("Clip",
                  {x, chance(4) ? Wire() : scalar(0), chance(4) ? Wire() : scalar(one_of({6.0, 0.5}))});
      case 2:
        return either_way(mostly("Mul", {"Add"}), x,
                          op(mostly("Sigmoid", {"Tanh"}), {chance(6) ? op("Neg", {x}) : x}));
      case 3:
        return op("Mul", {either_way("Mul", x, constant(Tensor::scalar(0.5))),
                          either_way("Add", op("Erf", {op("Div", {x, scalar(1.5)})}), scalar(1))});
      case 4:
        return op("Pow", {x, constant(Tensor::scalar(one_of({2.0, 3.0, 1.0})))});
      case 5:
        return either_way(one_of({"Max", "Min", "Sub"}), x, scalar(0.25));
      default:
        return op(one_of({"Relu", "Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "LeakyRelu", "Elu",
                          "Softplus", "Mish", "Abs"}),
                  {x});
    }
  }

  Wire scaled(Wire x, const Shape& shape) {
    if (chance(2)) return x;
    if (chance(3)) return op("Div", {x, scalar(2)});
    return either_way(mostly("Mul", {"Add", "Sub"}), x, chance(8) ? weight({shape.back()}) : scalar(0.5));
  }

  Wire masked(Wire scores, const Shape& shape) {
    const Shape own = chance(2) ? Shape(shape.end() - 2, shape.end()) : broadcastable(shape);
    const Tensor hidden(DType::boolean, own);
    for (bool& flag : hidden.values<bool>()) flag = chance(3);
    if (chance(2)) std::fill_n(hidden.data<bool>(), own.back(), true);
    const double filler = one_of({-infinity, -infinity, -64.0, 0.0});
    if (chance(2)) {
      const Wire flags = chance(2) ? g.fed(hidden) : g.constant(hidden),
                 fill = chance(8) ? operand(own) : scalar(filler);
      return chance(2) ? op("Where", {flags, fill, scores})
                       : op("Where", {g.op("Not", {flags}), scores, fill});
    }
    const Tensor addend = cast(hidden, DType::float64);
    for (double& value : addend.values<double>()) value = value == 0 ? 0 : filler;
    return either_way(mostly("Add", {"Sub"}), scores,
                      chance(2) ? g.fed(cast(addend, rendering_.dtype)) : constant(addend));
  }

  Wire attention() {
    const Shape batch = mostly<Shape>(one_of<Shape>({{2}, {2, 2}, {1, 3}}), {{}, {2, 1, 2}});
    const auto stack = [&](int64_t rows, int64_t columns) {
      Shape shape = batch;
      if (!shape.empty() && chance(10)) shape[below(std::ssize(shape))] = 1;
      if (!shape.empty() && chance(20)) shape.erase(shape.begin());
      shape.insert(shape.end(), {rows, columns});
      return shape;
    };
    const int64_t queries = one_of({1, 3, 7}), keys = one_of<int64_t>({queries, 1, 4, 19}),
                  size = one_of<int64_t>({keys, 4});
    Shape scores = batch;
    scores.insert(scores.end(), {queries, keys});
    const Wire q = input(stack(queries, size)), k = input(stack(size, keys));
    const Wire v = queries == keys && chance(4) ? q : input(stack(keys, size));
    Wire x = scaled(op("MatMul", {scaled(q, {size}), scaled(k, {keys})}), scores);
    for (int64_t masks = mostly(1, {0, 0, 2}); masks > 0; --masks) x = masked(x, scores);
    if (chance(10)) x = scaled(x, scores);
    x = op("Softmax", {x}, {{"axis", mostly<int64_t>(-1, {-2, std::ssize(scores) - 1})}});
    if (chance(3)) x = op("Where", {g.op("IsNaN", {x}), scalar(0), x});
    if (chance(10)) x = masked(x, scores);
    return queries == size && chance(8) ? op("MatMul", {v, x}) : op("MatMul", {x, v});
  }

  Wire epilogue(Wire sums, const Shape& shape) {
    if (chance(2))
      sums =
          either_way(mostly("Add", {"Sub", "Mul"}), sums, operand(chance(4) ? broadcastable(shape) : shape));
    sums = activation(sums);
    return chance(4) ? activation(sums) : sums;
  }

  Wire matmul_epilogue() {
    const int64_t rows = one_of({2, 6}), depth = one_of({1, 5}), columns = one_of<int64_t>({1, rows, 17});
    Shape shape{rows, columns};
    Wire sums;
    if (chance(2)) {
      const int64_t left = chance(5) ? 1 : 0, right = below(2);
      sums =
          op("Gemm",
             {input(left != 0 ? Shape{depth, rows} : Shape{rows, depth}),
              operand(right != 0 ? Shape{columns, depth} : Shape{depth, columns}),
              chance(3) ? Wire() : operand(mostly<Shape>({columns}, {{1}, {rows, 1}, {1, columns}, shape}))},
             {{"transA", left},
              {"transB", right},
              {"alpha", mostly(1.0, {0.5})},
              {"beta", mostly(1.0, {2.0, 0.5})}});
    } else {
      const Wire x = input({rows, depth});
      sums = op("MatMul", {x, operand({depth, columns})});
      if (chance(4)) g.gives({op("Add", {op("MatMul", {x, weight({depth, columns})}), weight({columns})})});
    }
    if (chance(2))
      sums = either_way("Add", sums, operand(mostly<Shape>({columns}, {{1}, {rows, 1}, {1, 1, columns}})));
    if (chance(3))
      sums =
          reshaped(sums, shape = mostly<Shape>({2, rows / 2, columns}, {{columns, rows}, {rows * columns}}));
    return epilogue(sums, shape);
  }

  Wire convolution(Wire x, int64_t channels, int64_t filters, int64_t side, int64_t groups = 1,
                   int64_t stride = 1) {
    const int64_t depth = channels / groups;
    return op("Conv",
              {x, weight({filters, depth, side, side}, depth * side * side),
               chance(3)   ? Wire()
               : chance(8) ? input({filters})
                           : weight({filters})},
              {{"group", groups}, {"pads", Integers(4, side / 2)}, {"strides", Integers{stride, stride}}});
  }

  Wire conv_epilogue() {
    const int64_t channels = one_of({1, 3, 16, 32}), filters = one_of<int64_t>({channels, 4}),
                  side = one_of({4, 8});
    const Wire sums = convolution(input({1, channels, side, side}), channels, filters, one_of({1, 3, 3}),
                                  filters == channels && chance(3) ? channels : 1);
    return epilogue(sums, {1, filters, side, side});
  }

  Wire conv_scales() {
    const int64_t filters = one_of({1, 3});
    Wire x = convolution(input({2, 2, 3, 3}), 2, filters, one_of({1, 3}));
    for (int64_t steps = 1 + below(2); steps > 0; --steps) {
      if (chance(2)) {
        const Tensor variance = values({filters}, 1, 0.5);
        if (chance(6)) variance.data<double>()[0] = one_of({0.0, -1.0, infinity});
        x = op("BatchNormalization",
               {x, chance(8) ? input({filters}) : weight({filters}), weight({filters}), weight({filters}),
                constant(variance)},
               {{"epsilon", mostly(0.125, {0.0})}});
      } else {
        x = either_way(one_of({"Mul", "Mul", "Add", "Sub"}), x,
                       chance(3)
                           ? scalar(2)
                           : weight(mostly<Shape>({filters, 1, 1}, {{3}, {2, 1, 1, 1}, {filters, 3, 1}})));
      }
    }
    return activation(chance(8) ? op("Mul", {x, weight({1, 1, filters, 1, 1})}) : x);
  }

  Wire conv_chain() {
    const int64_t narrow = one_of({1, 3}), wide = mostly<int64_t>(16, {19}), stride = mostly(1, {2});
    const bool expands = !chance(3);
    const Shape shape{1, expands ? narrow : wide, 5, 6};
    // An open size is nominally large enough to be worth a chain.
    const Wire image = input(shape, Shape{1, shape[1], any_size, any_size});
    Wire x = expands ? activation(convolution(image, narrow, wide, mostly(1, {3}))) : image;
    const Wire skipped = x;
    x = convolution(x, wide, wide, one_of({3, 3, 5, 1}), mostly<int64_t>(wide, {1}), stride);
    if (stride == 1 && chance(8)) x = either_way("Add", x, skipped);
    x = activation(x);
    if (chance(4)) return x;
    x = convolution(x, wide, shape[1], mostly(1, {3}));
    return activation(stride == 1 && chance(2) ? either_way("Add", x, image) : x);
  }

  Wire channel_picks() {
    const Shape half{2, 3, 2, 6};
    Wire x = chance(3) ? input({2, 6, 2, 6})
                       : op("Concat", {input(half), chance(6) ? weight(half) : activation(input(half))},
                            {{"axis", one_of({1, -3})}});
    if (chance(2)) {
      x = transposed(reshaped(x, mostly<Shape>({2, 2, 3, 2, 6}, {{2, 3, 2, 6, 2}, {1, 4, 3, 2, 6}})),
                     mostly<Integers>({0, 2, 1, 3, 4}, {{0, 2, 1, 4, 3}, {1, 2, 0, 3, 4}}));
      x = reshaped(x, {2, 6, 2, 6});
    } else {
      Integers picks(6);
      for (int64_t& pick : picks) pick = below(12) - 6;
      x = op("Gather", {x, chance(8) ? g.fed(ints(picks)) : g.list(picks)}, {{"axis", mostly(1, {3, -3})}});
    }
    const int64_t axis = mostly(1, {3, -3});
    if (chance(2)) {
      const auto parts = g.op_with_outputs(2, "Split", {x, g.list({2, 4})}, {{"axis", axis}});
      g.gives({parts[1]});
      return activation(parts[0]);
    }
    const int64_t step = mostly(1, {2, -1});
    return op("Slice", {x, g.list({step > 0 ? one_of({0, 2, -3}) : 4}),
                        g.list({step > 0 ? one_of({4, 99}) : -99}), g.list({axis}), g.list({step})});
  }

  Wire graph_kernel() {
    const Shape shape = one_of<Shape>({{3, 5}, {2, 3, 3}, {2, 1, 19}, {2, 2, 2, 2}});
    std::vector pool{input(shape)};
    for (int64_t steps = 2 + below(5); steps > 0; --steps) {
      const Wire x = pool.back();
      if (chance(3)) {
        pool.push_back(op(one_of({"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"}),
                          {x, g.list(mostly<Integers>({-1}, {{-2, -1}, {-2}, {0}}))}));
      } else if (chance(2)) {
        pool.push_back(activation(x));
      } else {
        pool.push_back(either_way(one_of({"Add", "Sub", "Mul", "Max", "Min"}), x,
                                  chance(2) ? pool[below(std::ssize(pool))] : operand(broadcastable(shape))));
      }
    }
    return pool.back();
  }

  // All sizes are 3 or 9, so that any order of axes fits.
  Wire transposes() {
    const auto turned = [&](Wire x) {
      return chance(3)
                 ? x
                 : transposed(x, mostly<Integers>({0, 1, 3, 2}, {{0, 1, 2, 3}, {1, 0, 3, 2}, {0, 3, 1, 2}}));
    };
    const Shape shape{3, 3, 3, 3};
    Wire x = turned(turned(input(shape)));
    if (chance(2))
      x = reshaped(transposed(reshaped(x, mostly<Shape>({9, 3, 3}, {{3, 9, 3}, {3, 3, 9}})),
                              mostly<Integers>({0, 2, 1}, {{1, 0, 2}, {2, 1, 0}})),
                   shape);
    const Wire other =
        chance(2) ? turned(operand(shape)) : transposed(operand({3, 3}), mostly<Integers>({1, 0}, {{0, 1}}));
    return activation(turned(either_way("MatMul", x, other)));
  }

  Wire split_product() {
    const int64_t width = mostly(64, {63}), columns = 2 * width;
    const Wire weights = chance(2) ? operand({2, columns}) : transposed(operand({columns, 2}), {1, 0});
    Wire x = op("MatMul", {input({2, 2, 2}), chance(8) ? transposed(weights, {0, 1}) : weights});
    if (!chance(3))
      x = either_way(mostly("Add", {"Sub"}), x, operand(mostly<Shape>({columns}, {{1}, {2, columns}})));
    const auto parts = g.op_with_outputs(2, "Split", {x}, {{"axis", mostly(-1, {1, 2})}, {"num_outputs", 2}});
    return chance(4) ? parts[1] : op("Mul", {parts[0], activation(parts[1])});
  }

  Wire duplicates() {
    const Wire x = input({3, 3});
    const auto same = [&](Wire y) {
      switch (below(5)) {
        case 0:
          return op("Pad", {y, g.list(mostly<Integers>({0, 0, 0, 0}, {{1, 0, -1, 0}}))});
        case 1:
          return op("Expand", {y, g.list(one_of<Integers>({{3, 3}, {1}}))});
        case 2:
          return op(one_of({"Identity", "Flatten", "Transpose", "Dropout"}), {y});
        case 3:
          return op("Concat", {y}, {{"axis", 0}});
        default:
          return y;
      }
    };
    const auto twin = [&] {
      return op(mostly("LeakyRelu", {"Elu"}), {same(x)}, {{"alpha", mostly(0.5, {0.25, 0.0})}});
    };
    const Wire a = twin(), b = twin();
    g.gives({op("Concat", {a, x}, {{"axis", mostly(0, {1, -2})}})});
    return op("Concat", {b, chance(6) ? a : x, same(a)}, {{"axis", 0}});
  }

  RandomStream random_;
  uint64_t draws_ = 0;
  Rendering rendering_;
  bool has_special_values_;
};

}  // namespace

TestGraph near_miss(uint64_t seed, const Rendering& rendering) {
  return std::move(Writer(seed, rendering).g);
}

}  // namespace actorflow::test
