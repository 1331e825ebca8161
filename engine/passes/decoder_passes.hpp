#pragma once

#include "engine/passes/passes.hpp"

// The passes that bring every form of a decoder's attention to one node, for inference on the CPU.
namespace actorflow {

/// Rewrites an attention over Concat(past, new), whose heads may be repeated, as an Attention with a past.
bool absorb_cache_concats(Graph& graph, const PlanOptions& options);
/// Groups an Attention that has a cache, with the nodes that lead up to it, as a CachedAttention.
bool fuse_cached_attention(Graph& graph, const PlanOptions& options);
/// For the other targets: writes a GroupQueryAttention's Attention as matmuls, which they have kernels for.
bool write_out_grouped_attention(Graph& graph, const PlanOptions& options);

}  // namespace actorflow
