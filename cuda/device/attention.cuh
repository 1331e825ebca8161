// Attention on tensor cores. A warp takes 16 queries of one head through the keys, `tile` at a time, and
// keeps the scores in registers. It is given `Element`, `Mask`, `depth`, `value_depth`, `tile`, `warps`,
// `resident_blocks`, `is_masked`, `has_mask_packs` and `zeroes_nan`.
template <class T>
struct Heads {
  T* data;
  int64 batch_stride, head_stride, row_stride;

  T* at(int batch, int head, int row) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

struct Arguments {
  Heads<const Element> queries, keys, values;
  Heads<const Mask> mask;
  Heads<Element> result;
  int64 heads, query_count, key_count, mask_step;
  double scale;
};

// The products take whole runs of 16. Eight more elements a row keep the rows in different banks.
constexpr int depth_runs = (depth + 15) / 16, value_runs = (value_depth + 15) / 16;
constexpr int key_stride = depth_runs * 16 + 8, value_stride = value_runs * 16 + 8;
constexpr int query_stride = key_stride > value_stride ? key_stride : value_stride;

inline uint32 shared_address(const void* pointer) { return uint32(__cvta_generic_to_shared(pointer)); }

// Where a key lies in its tile. The products leave each lane two scores out of every eight, and this order
// makes those of each 32 keys neighbours, so that the lane reads their mask in one piece.
inline int place_of(int key) { return key / 32 * 32 + key % 8 / 2 * 8 + key % 32 / 8 * 2 + key % 2; }

// Starts to copy a tile, with zeros past the last row and the last column.
template <int Rows, int Columns, int Stride, bool AreKeys>
void fetch(Element* to, const Element* from, int64 row_stride, int rows) {
  constexpr int chunks = (Columns + 15) / 16 * 2, threads = warps * 32;
#pragma unroll
  for (int first = 0; first < Rows * chunks; first += threads) {
    const uint32 at = first + threadIdx.x, row = at / chunks, column = at % chunks * 8;
    const bool exists = row < rows && column < Columns;
    if (Rows * chunks % threads != 0 && row >= Rows) break;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     shared_address(to + (AreKeys ? place_of(row) : row) * Stride + column)),
                 "l"(exists ? from + row * row_stride + column : from), "r"(exists ? 16 : 0));
  }
  asm volatile("cp.async.commit_group;");
}

template <int StillPending>
void await_fetch() {
  asm volatile("cp.async.wait_group %0;" ::"n"(StillPending) : "memory");
  __syncthreads();
}

// Four 8x8 matrices. Each lane gives the address of one row.
template <bool Transposes>
void load_matrices(uint32 (&to)[4], const Element* row) {
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row)));
  }
}

#define MULTIPLY_ADD(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// 16x16 by 16x8. A lane holds two neighbouring sums of row lane / 4, and two of the row 8 below.
inline void multiply_add(float (&sums)[4], const uint32 (&a)[4], const uint32* b) {
  if constexpr (is_same<Element, float16>) {
    MULTIPLY_ADD("f16");
  } else {
    MULTIPLY_ADD("bf16");
  }
}

inline uint32 pair_of(float low, float high) {
  uint32 pair;
  if constexpr (is_same<Element, float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

inline float exponential(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
  return x;
}

// Over the four lanes that share a row.
template <class Fold>
float fold_row(float value, Fold fold) {
  return fold_lanes<warps * 32, 4, 1>(value, fold);
}

// A warp's 16 queries, part of the way through the keys. A lane has two rows, `half` 0 and 1.
struct Strip {
  static constexpr int key_runs = tile / 32;

  // Each pack is for eight neighbouring keys.
  void load_masks(const Mask* const (&rows)[2], int first, int key_count, int64 step) {
#pragma unroll
    for (int at = 0; at < key_runs * 2 * is_masked; ++at) {
      const int key = first + at / 2 * 32 + lane % 4 * 8;
      Pack<Mask, 8>& pack = masks[at / 2][at % 2];
      if (has_mask_packs) {
        pack = *(const Pack<Mask, 8>*)(rows[at % 2] + min(key, key_count - 8));
      } else {
#pragma unroll
        for (int v = 0; v < 8; ++v) pack.at[v] = rows[at % 2][min(key + v, key_count - 1) * step];
      }
    }
  }

  void score(const Element* queries, const Element* keys) {
#pragma unroll
    for (int at = 0; at < tile / 2; ++at) scores[at / 4][at % 4] = 0;
#pragma unroll
    for (int run = 0; run < depth_runs; ++run) {
      uint32 a[4], b[4];
      load_matrices<false>(a, queries + lane % 16 * query_stride + run * 16 + lane / 16 * 8);
#pragma unroll
      for (int at = 0; at < tile / 16; ++at) {
        load_matrices<false>(
            b, keys + (at * 16 + lane / 16 * 8 + lane % 8) * key_stride + run * 16 + lane / 8 % 2 * 8);
        multiply_add(scores[2 * at], a, b);
        multiply_add(scores[2 * at + 1], a, b + 2);
      }
    }
  }

  // Turns a row's scores into weights, and rescales what it has summed so far to their peak.
  template <int Half>
  void weigh(float scale, int keys_left) {
    const auto score = [&](int at) -> float& { return scores[at / 2][2 * Half + at % 2]; };
#pragma unroll
    for (int at = 0; at < tile / 4; ++at)
      score(at) = score(at) * scale + (is_masked ? widen(masks[at / 8][Half].at[at % 8]) : 0);
    if (keys_left < tile) {
#pragma unroll
      for (int at = 0; at < tile / 4; ++at)
        score(at) = at / 8 * 32 + lane % 4 * 8 + at % 8 < keys_left ? score(at) : -INFINITE;
    }
    float peak = peaks[Half];
#pragma unroll
    for (int at = 0; at < tile / 4; ++at) peak = fmaxf(peak, score(at));
    peak = fold_row(peak, [](float x, float y) { return fmaxf(x, y); });
    // While all the keys so far are masked out, their weights are zero.
    const float shift = peak == -INFINITE ? 0 : peak, decay = exponential(peaks[Half] - shift);
    peaks[Half] = peak;
    totals[Half] *= decay;
#pragma unroll
    for (int at = 0; at < value_runs * 4; ++at) sums[at / 2][2 * Half + at % 2] *= decay;
#pragma unroll
    for (int at = 0; at < tile / 4; ++at) totals[Half] += score(at) = exponential(score(at) - shift);
  }

  void add_values(const Element* values) {
#pragma unroll
    for (int at = 0; at < tile / 16; ++at) {
      const float (&left)[4] = scores[2 * at], (&right)[4] = scores[2 * at + 1];
      const uint32 weights[4] = {pair_of(left[0], left[1]), pair_of(left[2], left[3]),
                                 pair_of(right[0], right[1]), pair_of(right[2], right[3])};
#pragma unroll
      for (int run = 0; run < value_runs; ++run) {
        uint32 b[4];
        load_matrices<true>(b, values + (at * 16 + lane % 16) * value_stride + run * 16 + lane / 16 * 8);
        multiply_add(sums[2 * run], weights, b);
        multiply_add(sums[2 * run + 1], weights, b + 2);
      }
    }
  }

  // By way of shared memory, so that the warp writes whole lines.
  void store(Element* to, int64 row_stride, int rows, Element* stage) const {
    constexpr int chunks = value_depth / 8;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = fold_row(totals[half], [](float x, float y) { return x + y; }), factor = 1 / total;
#pragma unroll
      for (int at = 0; at < chunks; ++at) {
        const uint32 pair = pair_of(sums[at][2 * half] * factor, sums[at][2 * half + 1] * factor);
        *(uint32*)(stage + (8 * half + lane / 4) * query_stride + at * 8 + lane % 4 * 2) =
            zeroes_nan && !(total > 0) ? 0 : pair;
      }
    }
    __syncwarp();
#pragma unroll
    for (int first = 0; first < 16 * chunks; first += 32) {
      const int row = (first + lane) / chunks, column = (first + lane) % chunks * 8;
      if (row < min(rows, 16))
        *(Pack<Element, 8>*)(to + row * row_stride + column) =
            *(const Pack<Element, 8>*)(stage + row * query_stride + column);
    }
  }

  const int lane = threadIdx.x % 32;
  Pack<Mask, 8> masks[key_runs][2];
  float scores[tile / 8][4];
  float sums[value_runs * 2][4] = {}, peaks[2] = {-INFINITE, -INFINITE}, totals[2] = {};
};

extern "C" __global__ void __launch_bounds__(warps * 32, resident_blocks) run(const Arguments a) {
  __shared__ alignas(16) Element queries[warps * 16 * query_stride], keys[tile * key_stride],
      values[tile * value_stride];
  const int query_count = a.query_count, key_count = a.key_count, warp = threadIdx.x / 32;
  const uint32 parts = (query_count + warps * 16 - 1) / (warps * 16), matrix = blockIdx.x / parts;
  const int batch = matrix / uint32(a.heads), head = matrix % uint32(a.heads);
  const int block_row = blockIdx.x % parts * warps * 16, row = block_row + warp * 16,
            own_row = row + threadIdx.x % 32 / 4;
  const Mask* const masks[2] = {a.mask.at(batch, head, min(own_row, query_count - 1)),
                                a.mask.at(batch, head, min(own_row + 8, query_count - 1))};
  Element* const own_queries = queries + warp * 16 * query_stride;
  Strip strip;
  await_inputs();

  fetch<warps * 16, depth, query_stride, false>(queries, a.queries.at(batch, head, block_row),
                                                a.queries.row_stride, query_count - block_row);
  for (int first = 0; first < key_count; first += tile) {
    if (first > 0) __syncthreads();
    fetch<tile, depth, key_stride, true>(keys, a.keys.at(batch, head, first), a.keys.row_stride,
                                         key_count - first);
    fetch<tile, value_depth, value_stride, true>(values, a.values.at(batch, head, first), a.values.row_stride,
                                                 key_count - first);
    strip.load_masks(masks, first, key_count, a.mask_step);
    await_fetch<1>();
    strip.score(own_queries, keys);
    strip.weigh<0>(a.scale, key_count - first);
    strip.weigh<1>(a.scale, key_count - first);
    await_fetch<0>();
    strip.add_values(values);
  }
  strip.store(a.result.at(batch, head, row), a.result.row_stride, query_count - row, own_queries);
}
