#pragma once

#include "engine/mesh/parameters.hpp"

namespace actorflow {

struct GptSizes {
  int64_t layers = 0, hidden = 0, heads = 0, sequence = 0;
  int64_t vocabulary = 50257;
  double dropout = 0.1;
  /// The width of the MLP and the number of learned positions, if not four times `hidden` and `sequence`.
  int64_t inner = 0, positions = 0;
  bool pads_vocabulary = true, ties_head = true;

  /// Whether a model's name is a description, as opposed to a path.
  static bool is_described_by(std::string_view name) { return name.starts_with("gpt:"); }
  /// From `gpt:layers=L,hidden=H,heads=A,seq=S[,vocab=V][,dropout=P]`, with the keys in any order. A
  /// `sequence` above 0 takes the place of `seq`.
  static GptSizes parse(std::string_view description, int64_t sequence = 0);
};

/// The forward graph of a GPT as Megatron builds it, from int64 `tokens` of shape [batch, sequence] to
/// `logits`. Its weights are Parameter nodes. The vocabulary is padded so that each of `tensor_parts` gets a
/// multiple of 128 words.
Graph gpt_graph(const GptSizes& sizes, int tensor_parts = 1);

}  // namespace actorflow
