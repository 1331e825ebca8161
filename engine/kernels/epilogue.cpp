#include "engine/kernels/epilogue.hpp"

#include <algorithm>
#include <utility>

#include "engine/ops/rounding.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {

Epilogue::Epilogue(const Site& site) {
  const Node& node = site.node();
  if (!node.body) {
    // Input 2 of a gradient is a shape.
    if (site.has_input(2) && site.dtype(2) != DType::int64) bias_port = 2;
    return;
  }
  if (node.attributes.has("bias")) bias_port = node.attributes.integer("bias");
  if (node.attributes.has("residual")) residual_port = node.attributes.integer("residual");
  repeats_residual_ = node.op == "QuantizedMatMul" && residual_port &&
                      site.input(*residual_port).is_constant() && site.rank(*residual_port) == 1;
  if (node.attributes.has("rounded_by"))
    rounding_ = rounding_of(node.body->node(node.body->find_node(node.attributes.text("rounded_by"))))
                    .value()
                    .quantization;
  if (!node.attributes.has("activation_of")) return;
  const Expression activation =
      expression_from(*node.body, node.body->find_value(node.attributes.text("activation_of")));
  if (activation.terms.size() == 2 && activation.terms[1].name == "Clip") {
    bounds_.low = activation.terms[1].alpha;
    bounds_.high = activation.terms[1].beta;
  } else {
    program_.emplace(activation, std::vector{false});
  }
}

bool Epilogue::fits(const Site& site, int64_t sums) const {
  return product(*site.output().dims) == sums &&
         (!residual_port || repeats_residual_ || site.input(*residual_port).dims == site.output().dims);
}

RegisterEpilogue Epilogue::finish(const Call& call, int64_t stride) const {
  const auto data = [&](std::optional<size_t> port) {
    return port ? call.input(*port).data<float>() : nullptr;
  };
  return {data(bias_port), data(residual_port), stride, bounds_.low, bounds_.high};
}

StoredEpilogue Epilogue::stored_epilogue(const Call& call, int64_t stride) const {
  return {.bias = bias_port ? call.input(*bias_port).data<float>() : nullptr,
          .rounding = rounding_,
          .residual = residual_port ? StoredTile(call.input(*residual_port), repeats_residual_ ? 0 : stride)
                                    : StoredTile(),
          .low = bounds_.low,
          .high = bounds_.high};
}

void Epilogue::store(const StoredTile& to, Tile sums, int64_t rows, int64_t columns,
                     const StoredEpilogue& finish) const {
  if (!program_) return finish_sums(to, sums, rows, columns, finish);
  if (finish.has_integer_sums() || finish.residual)
    finish_sums({sums.data, sums.stride}, sums, rows, columns, finish);
  activate(sums, rows, columns);
  finish_sums(to, sums, rows, columns, {});
}

void Epilogue::activate(Tile tile, int64_t rows, int64_t columns) const {
  if (!program_) return;
  if (tile.stride == columns) columns *= std::exchange(rows, 1);
  const int64_t width = std::min(columns, Program::tile_elements), height = Program::tile_elements / width;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      const Tile part{tile.data + row * tile.stride + column, tile.stride};
      program_->run(std::array{part, part}.data(), std::min(height, rows - row),
                    std::min(width, columns - column));
    }
  }
}

void Epilogue::complete(const Call& call) const {
  const RegisterEpilogue all = finish(call, 0);
  const bool clamps = all.low != RegisterEpilogue().low || all.high != RegisterEpilogue().high;
  if (all.residual == nullptr && !clamps && !program_) return;
  static const TileFunction add = tile_function("Add"), clip = tile_function("Clip");
  const Tensor& result = call.output();
  constexpr int64_t step = Program::tile_elements;
  parallel_for(divide_up(result.stored_count(), step), step * (0.2 + element_ns()),
               [&](int64_t begin, int64_t end) {
                 for (int64_t at = begin * step; at < end * step; at += step) {
                   const int64_t count = std::min(step, result.stored_count() - at);
                   const Tile part{result.data<float>() + at, count};
                   if (all.residual != nullptr)
                     add({part, part, {const_cast<float*>(all.residual) + at, 0}, 1, count, 0, 0});
                   if (clamps) clip({part, part, part, 1, count, all.low, all.high});
                   activate(part, 1, count);
                 }
               });
  clear_padding(result);
}

}  // namespace actorflow
