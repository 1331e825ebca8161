#pragma once

#include <set>

#include "engine/graph/graph.hpp"

namespace actorflow {

/// A decoder with RMS normalisation, rotary positions, grouped heads and a gated MLP: Llama, Mistral, Qwen or
/// Mixtral.
struct LlamaSizes {
  int64_t layers = 0, hidden = 0, inner = 0, vocabulary = 0, sequence = 0;
  int64_t heads = 0, key_heads = 0, head_size = 0;
  bool has_qkv_bias = false, has_output_bias = false, has_mlp_bias = false;
  /// Each head's queries and keys are normalised.
  bool normalises_heads = false;
  bool ties_head = false;

  /// How many keys a query sees in the layers that are listed.
  int64_t window = 0;
  std::set<int64_t> windowed_layers;

  struct Experts {
    /// How many there are, and how many a token goes to.
    int64_t count = 0, active = 0;
    /// The width of one, and of the expert that all tokens go to, if there is one.
    int64_t inner = 0, shared_inner = 0;
    /// Those that have experts in place of their MLP.
    std::set<int64_t> layers;
  } experts;
};

/// The forward graph, from int64 `input_ids` and `position_ids` of shape [batch, sequence] to `logits`. Its
/// weights are Parameter nodes.
Graph llama_graph(const LlamaSizes& sizes);

}  // namespace actorflow
