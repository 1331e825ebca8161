// Operators that exchange tensors between ranks. Each names its `group`, and gives the group's `size`.
#include "engine/check.hpp"
#include "engine/ops/backward.hpp"
#include "engine/ops/operator.hpp"

namespace actorflow {
namespace {

constexpr Arity several{1, Arity::any};

int64_t group_size(const Site& site) { return site.attributes().integer("size"); }

void same_types_by_port(Site& site) {
  for (size_t port = 0; port < site.input_count(); ++port) site.set_dtype(port, site.dtype(port));
}

// Each output's shape follows from that of the input at its port.
Operator by_port(std::string name, Dims (*dims_of)(const Site&, Dims),
                 std::function<void(Backward&)> gradient = {}) {
  return {.name = std::move(name),
          .inputs = several,
          .outputs = several,
          .kind = Kind::collective,
          .dtypes = dtypes::all,
          .in_onnx = false,
          .types = same_types_by_port,
          .shapes =
              [dims_of](Site& site) {
                check(site.input_count() == site.output_count(), "it needs an output for each input");
                for (size_t port = 0; port < site.input_count(); ++port)
                  site.set_dims(port, dims_of(site, site.dims(port)));
              },
          .gradient = std::move(gradient)};
}

Dims unchanged(const Site& /*site*/, Dims dims) { return dims; }

Dims one_piece(const Site& site, Dims dims) { return {ceil_divide(product(dims), group_size(site))}; }

Dims stacked(const Site& site, Dims dims) {
  dims.insert(dims.begin(), group_size(site));
  return dims;
}

Dims a_row_for_each(const Site& site, Dims dims) {
  check(!dims.empty() && may_equal(dims[0], group_size(site)), "axis 0 needs an entry for each rank");
  return dims;
}

// Tensor-parallel ranks compute one loss between them, and each holds its whole gradient. Data-parallel ranks
// each have a loss of their own.
void all_reduce_gradient(Backward& b) {
  const bool share_a_loss = b.attributes().text("group") == "tensor";
  for (size_t port = 0; port < b.site().input_count(); ++port) {
    if (b.wants(port))
      b.give(port, share_a_loss ? b.gradient(port) : b.op("AllReduce", {b.gradient(port)}, b.attributes()));
  }
}

// Input 1 is the piece of the parameter that this rank has updated.
Operator gather_parameter() {
  Operator op = by_port("AllGatherParameter", unchanged);
  op.inputs = {2};
  op.outputs = {1};
  op.writes = {0};
  op.shapes = rules::same_shape;
  return op;
}

// The tensor travels under its `key`, between the two `stages`.
Operator send() {
  return {.name = "Send",
          .outputs = {0},
          .kind = Kind::collective,
          .traits = {Trait::sends},
          .dtypes = dtypes::all,
          .in_onnx = false,
          .shapes = [](Site&) {}};
}

// Its input is the shape to expect.
Operator receive() {
  return {.name = "Receive",
          .kind = Kind::collective,
          .traits = {Trait::receives},
          .dtypes = dtypes::all,
          .in_onnx = false,
          .types = [](Site& site) { site.set_dtype(0, dtype_from_onnx(site.attributes().integer("dtype"))); },
          .shapes = [](Site& site) { site.set_dims(0, site.elements(0)); }};
}

const OperatorFamily family{"Collectives",
                            {
                                by_port("AllReduce", unchanged, all_reduce_gradient),
                                by_port("ReduceScatter", one_piece),
                                by_port("AllGather", stacked),
                                by_port("AllToAll", a_row_for_each),
                                by_port("Broadcast", unchanged),
                                gather_parameter(),
                                send(),
                                receive(),
                            }};

}  // namespace
}  // namespace actorflow
