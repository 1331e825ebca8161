#pragma once

#include <oneapi/dnnl/dnnl.h>

// The instructions that oneDNN uses here, which `ONEDNN_MAX_CPU_ISA` can limit.
namespace actorflow {

inline bool onednn_uses(dnnl_cpu_isa_t wanted) {
  static const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
  return (isa & wanted) == wanted;
}

/// Without VNNI, oneDNN adds pairs of byte products in 16 bits, which can saturate.
inline bool onednn_uses_vnni() {
  return onednn_uses(dnnl_cpu_isa_avx512_core_vnni) || onednn_uses(dnnl_cpu_isa_avx2_vnni);
}

}  // namespace actorflow
