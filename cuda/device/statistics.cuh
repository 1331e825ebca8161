// Summarises a tensor of `Element`, whose bits are a `Bits`. Each block gives one `Summary`.
struct Summary {
  double min, max, sum, squares;
  int64 negatives, positives, nans, negative_infinities, positive_infinities;
  uint64 checksum;
};

constexpr int threads = 256;

template <class T>
void add_up(T& value) {
  value = fold_lanes<threads, threads, 1>(value, [](T a, T b) { return a + b; });
}

extern "C" __global__ void __launch_bounds__(threads) run(const Words<3> w) {
  await_inputs();
  Summary s{INFINITE, -INFINITE};
  for (int64 at = blockIdx.x * threads + threadIdx.x; at < w[2]; at += gridDim.x * threads) {
    const double x = widen(((const Element*)w[0])[at]);
    s.checksum += ((const Bits*)w[0])[at];
    s.negatives += x < 0;
    s.positives += x > 0;
    s.nans += x != x;
    s.negative_infinities += x == -INFINITE;
    s.positive_infinities += x == INFINITE;
    if (!is_finite(x)) continue;
    s.min = minimum(s.min, x);
    s.max = maximum(s.max, x);
    s.sum += x;
    s.squares += x * x;
  }
  s.min = fold_lanes<threads, threads, 1>(s.min, [](double a, double b) { return minimum(a, b); });
  s.max = fold_lanes<threads, threads, 1>(s.max, [](double a, double b) { return maximum(a, b); });
  add_up(s.sum);
  add_up(s.squares);
  add_up(s.negatives);
  add_up(s.positives);
  add_up(s.nans);
  add_up(s.negative_infinities);
  add_up(s.positive_infinities);
  add_up(s.checksum);
  if (threadIdx.x == 0) ((Summary*)w[1])[blockIdx.x] = s;
}
