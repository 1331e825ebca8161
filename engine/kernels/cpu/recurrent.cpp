// RNN, GRU and LSTM, with weights that are packed once.
#include "engine/kernels/cpu/packed_matmul.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/recurrence.hpp"
#include "engine/tensor/shared_weights.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow::recurrent {
namespace {

// One input's weights as panels, which start afresh with each gate of each direction.
class GatePanels {
 public:
  GatePanels(const Tensor& stored, int64_t hidden)
      : hidden_(hidden),
        depth_(stored.shape()[2]),
        gates_(stored.shape()[1] / hidden),
        width_(panel_width(hidden)),
        per_gate_(divide_up(hidden, width_)),
        panels_(Tensor::zeros(DType::float32, {stored.shape()[0] * gates_ * per_gate_, depth_, width_})) {
    for (int64_t panel = 0; panel < panels_.shape()[0]; ++panel)
      pack_panel(at(panel), width_, stored.data<float>() + first_column(panel) * depth_, 1, depth_, depth_,
                 columns(panel));
    panels_ = share_weights(std::move(panels_));
  }

  void multiply(const GateMatmul<float>& matmul) const {
    constexpr int64_t block = 16 * rows_per_pass;
    const int64_t first = (matmul.direction * gates_ + matmul.first_gate) * per_gate_,
                  count = matmul.gates * per_gate_;
    const auto rows = static_cast<double>(std::clamp<int64_t>(matmul.rows, 2, block));
    const double item_ns = arithmetic_ns(2 * rows * static_cast<double>(depth_ * width_), efficiency::packed);
    parallel_for(divide_up(matmul.rows, block) * count, item_ns, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t row = item / count * block, panel = item % count;
        multiply_panel({.a = {matmul.factors.data, depth_},
                        .first_row = row,
                        .rows = std::min(block, matmul.rows - row),
                        .run_length = depth_,
                        .b = at(first + panel),
                        .b_stride = width_,
                        .columns = columns(panel),
                        .c = {&matmul.sums(row, first_column(panel)), matmul.sums.row_stride},
                        .continues = true});
      }
    });
  }

 private:
  float* at(int64_t panel) const { return panels_.data<float>() + panel * depth_ * width_; }
  int64_t first_column(int64_t panel) const {
    return panel / per_gate_ * hidden_ + panel % per_gate_ * width_;
  }
  int64_t columns(int64_t panel) const { return std::min(width_, hidden_ - panel % per_gate_ * width_); }

  int64_t hidden_, depth_, gates_, width_, per_gate_;
  Tensor panels_;
};

class PackedMeans final : public Means {
 public:
  explicit PackedMeans(const Site& site)
      : weights_(site.value(weights), site.dims(recurrence)[2].size()),
        recurrence_(site.value(recurrence), site.dims(recurrence)[2].size()) {}

  void multiply(const GateMatmul<float>& matmul) const override {
    (matmul.port == weights ? weights_ : recurrence_).multiply(matmul);
  }

  bool activate(std::string_view function, float* values, int64_t count) const override {
    const TileFunction apply = function == "Sigmoid" ? sigmoid_ : function == "Tanh" ? tanh_ : nullptr;
    if (apply != nullptr) apply({.out = {values}, .a = {values}, .rows = 1, .columns = count});
    return apply != nullptr;
  }

 private:
  GatePanels weights_, recurrence_;
  TileFunction sigmoid_ = tile_function("Sigmoid"), tanh_ = tile_function("Tanh");
};

Bind prepare(const Site& nominal) {
  return [means = std::make_shared<const PackedMeans>(nominal)](const Site&) -> Launch {
    return [means](const Call& call) { run_layer(call, means.get()); };
  };
}

void offer_packed(Query& query) {
  const Site& site = query.site;
  const auto is_fit = [&](size_t port) {
    return site.input(port).is_constant() && site.dtype(port) == DType::float32 &&
           site.value(port).count() > 0;
  };
  if (query.require(is_fit(weights) && is_fit(recurrence), "its weights are not float32 constants"))
    query.offer(
        query.declared(arithmetic_ns(operator_of(site.node()).work(site), efficiency::interleaved), prepare));
}

const KernelRegistration registration{{.name = "recurrent.packed",
                                       .ops = {"RNN", "GRU", "LSTM"},
                                       .target = Target::cpu,
                                       .offer = offer_packed}};

}  // namespace
}  // namespace actorflow::recurrent
