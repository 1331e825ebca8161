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

// With `is_stacked`, axis 0 has an entry for each rank, and a rank gets its own in that entry's shape.
Dims scattered(const Site& site, Dims dims) {
  if (!site.attributes().flag("is_stacked")) return one_piece(site, std::move(dims));
  check(!dims.empty() && may_equal(dims[0], group_size(site)), "axis 0 needs an entry for each rank");
  return {dims.begin() + 1, dims.end()};
}

Dims stacked(const Site& site, Dims dims) {
  dims.insert(dims.begin(), group_size(site));
  return dims;
}

Dims rows_for_each(const Site& site, Dims dims) {
  check(!dims.empty() && (!dims[0].is_fixed() || dims[0].size() % group_size(site) == 0),
        "axis 0 needs equally many entries for each rank");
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

void all_to_all_gradient(Backward& b) {
  for (size_t port = 0; port < b.site().input_count(); ++port) {
    if (b.wants(port)) b.give(port, b.op("AllToAll", {b.gradient(port)}, b.attributes()));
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

// Makes each parameter whole from the ranks' pieces. `shapes` has each one's number of axes, and then its
// sizes.
Operator gather_pieces() {
  Operator op = by_port("AllGatherPieces", unchanged);
  op.shapes = [](Site& site) {
    const Integers shapes = site.attributes().integers("shapes");
    auto next = shapes.begin();
    for (size_t port = 0; port < site.input_count(); ++port) {
      check(next != shapes.end() && *next >= 0 && *next < shapes.end() - next,
            "it needs a shape for each input");
      const Dims dims = to_dims(Shape(next + 1, next + 1 + *next));
      check(may_equal(site.dims(port), one_piece(site, dims)), "input {} is no piece of the shape {}", port,
            dims);
      site.set_dims(port, dims);
      next += 1 + *next;
    }
  };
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
                                by_port("ReduceScatter", scattered),
                                by_port("AllGather", stacked),
                                by_port("AllToAll", rows_for_each, all_to_all_gradient),
                                by_port("Broadcast", unchanged),
                                gather_parameter(),
                                gather_pieces(),
                                send(),
                                receive(),
                            }};

}  // namespace
}  // namespace actorflow
