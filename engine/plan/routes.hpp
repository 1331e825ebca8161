#pragma once

#include "engine/graph/graph.hpp"
#include "engine/kernels/candidate.hpp"

namespace actorflow {

/// One conversion on the way from a producer's form to a consumer's.
struct Hop {
  /// `Cast`, `TransData`, `ToDevice`, `ToHost`, or `EquivFormat` where the bytes are already in the right
  /// order.
  std::string_view op;
  Form to;
  Cost cost;
};

/// The conversions that an edge needs. A tensor computed in a wider type than it declares is always cast back
/// first.
std::vector<Hop> route(const Facts& tensor, Form from, const Form& to);
Cost route_cost(const Facts& tensor, const Form& from, const Form& to);

/// Whether the two ends of an edge must agree on a form. A constant takes its consumer's at load, and a node
/// that reads only a shape takes any.
bool is_negotiated(const Graph& graph, Use use);

/// The position of a value among its producer's outputs.
size_t output_port(const Graph& graph, ValueId value);

}  // namespace actorflow
