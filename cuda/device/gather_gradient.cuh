// Adds each picked row's gradient to the row that it came from. A warp takes `slab` columns of one row and
// looks through all the picks, so each sum has one order. It is given `Element` and `Pick`.
struct Arguments {
  const Element* gradient;
  const Pick* picks;
  Element* sums;
  int64 tables, height, width, count;
};

constexpr int slab = 128;

extern "C" __global__ void run(const Arguments a) {
  const int64 warp = (int64(blockIdx.x) * blockDim.x + threadIdx.x) / 32, slabs = (a.width + slab - 1) / slab;
  const int64 table = warp / slabs / a.height, row = warp / slabs % a.height;
  const int lane = threadIdx.x % 32;
  const int64 column = warp % slabs * slab + lane;
  if (table >= a.tables) return;
  float sums[slab / 32] = {};
  await_inputs();
  for (int64 first = 0; first < a.count; first += 32) {
    const int64 pick = first + lane < a.count ? a.picks[first + lane] : a.height;
    for (uint32 hits = __ballot_sync(~0U, pick == row || pick == row - a.height); hits != 0;
         hits &= hits - 1) {
      const Element* from = a.gradient + (table * a.count + first + __ffs(hits) - 1) * a.width + column;
#pragma unroll
      for (int at = 0; at < slab; at += 32) sums[at / 32] += column + at < a.width ? widen(from[at]) : 0;
    }
  }
  Element* to = a.sums + (table * a.height + row) * a.width + column;
#pragma unroll
  for (int at = 0; at < slab; at += 32) {
    if (column + at < a.width) to[at] = narrow<Element>(sums[at / 32]);
  }
}
