// Pools channels-last images of `Element`. A thread takes `width` channels of one window. It is given
// `takes_max`, `counts_padding`, and the window's `taps`, `strides` and `dilations`.
struct Arguments {
  const Pack<Element, width>* input;
  Pack<Element, width>* output;
  int64 count, packs, size[2], output_size[2], pads_begin[2], pads_end[2];
};

extern "C" __global__ void run(const Arguments a) {
  const uint32 index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= a.count) return;
  const uint32 pixel = index / uint32(a.packs), line = pixel / uint32(a.output_size[1]),
               image = line / uint32(a.output_size[0]);
  const int height = a.size[0], length = a.size[1], packs = a.packs;
  const int top = int(line - image * a.output_size[0]) * strides[0] - a.pads_begin[0],
            left = int(pixel - line * a.output_size[1]) * strides[1] - a.pads_begin[1];
  const auto* from = a.input + image * height * length * packs + (index - pixel * packs);
  float totals[width];
  for (float& total : totals) total = takes_max ? -INFINITE : 0;
  int counted = 0;
  await_inputs();
#pragma unroll 9
  for (int tap = 0; tap < taps[0] * taps[1]; ++tap) {
    const int y = top + tap / taps[1] * dilations[0], x = left + tap % taps[1] * dilations[1];
    const bool is_inside = y >= 0 && y < height && x >= 0 && x < length;
    counted += counts_padding ? y < height + a.pads_end[0] && x < length + a.pads_end[1] : is_inside;
    // It loads in any case, so that all the taps are in flight at once.
    const Pack<Element, width> pack = from[is_inside ? (y * length + x) * packs : 0];
#pragma unroll
    for (int v = 0; v < width; ++v) {
      if (is_inside)
        totals[v] = takes_max ? maximum(totals[v], widen(pack.at[v])) : totals[v] + widen(pack.at[v]);
    }
  }
  Pack<Element, width> result;
#pragma unroll
  for (int v = 0; v < width; ++v) result.at[v] = narrow<Element>(takes_max ? totals[v] : totals[v] / counted);
  a.output[index] = result;
}
