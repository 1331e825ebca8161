// What every kernel starts with. It includes nothing, since CUDA's headers would take longer to compile than
// the kernel does.
using float32 = float;
using float64 = double;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_real = is_same<T, float> || is_same<T, double>;

#define INFINITE __uint_as_float(0x7f800000U)

/// A kernel's argument.
template <int Count>
struct Words {
  int64 at[Count];
  int64 operator[](int index) const { return at[index]; }
  double real(int index) const { return __longlong_as_double(at[index]); }
};

/// A kernel calls this before it touches memory. The next one may then start, as far as its own call.
inline void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class T>
T widen(T x) {
  return x;
}
inline float widen(bfloat16 x) { return __uint_as_float(uint32(x.bits) << 16); }
inline float widen(float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

/// As the CPU casts: floats go to integers toward zero, saturating, and NaN becomes 0.
template <class To, class From>
To narrow(From x) {
  To result;
  if constexpr (is_same<To, float16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(float(x)));
  } else if constexpr (is_same<To, bfloat16>) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(float(x)));
  } else if constexpr (is_real<From> && !is_real<To> && !is_same<To, bool>) {
    constexpr To least = To(-1) < 0 ? To(1ULL << (8 * sizeof(To) - 1)) : 0, most = To(~least);
    result = x != x ? 0 : x <= From(least) ? least : x >= From(most) ? most : To(x);
  } else {
    result = To(x);
  }
  return result;
}

/// Neighbouring elements, which move in one instruction.
template <class T, int Count>
struct alignas(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Pack {
  T at[Count];

  template <class Index>
  void gather(const T* from, Index step) {
#pragma unroll
    for (int v = 0; v < Count; ++v) at[v] = from[v * step];
  }
  template <class Index>
  void scatter(T* to, Index step) const {
#pragma unroll
    for (int v = 0; v < Count; ++v) to[v * step] = at[v];
  }
};

/// Four numbers as fp16 or bf16 in one word.
template <class Half>
uint64 pack_halves(float a, float b, float c, float d) {
  return narrow<Half>(a).bits | uint64(narrow<Half>(b).bits) << 16 | uint64(narrow<Half>(c).bits) << 32 |
         uint64(narrow<Half>(d).bits) << 48;
}

/// An index that may count from the end. One that is out of range is reported, and reads as 0.
inline int64 checked_index(int64 index, int64 size, int64 fault, int64 signature) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  *(volatile int32*)fault = int32(signature);
  return 0;
}

// NaN wins in these, as it does on the CPU.
template <class T>
T maximum(T a, T b) {
  return a != a || a > b ? a : b;
}
template <class T>
T minimum(T a, T b) {
  return a != a || a < b ? a : b;
}
template <class T>
T plus(T a, T b) {
  return a + b;
}
inline float clamp(float x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}
inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
inline float softplus(float x) { return maximum(x, 0.F) + log1pf(expf(-fabsf(x))); }

inline bool is_finite(double x) { return fabs(x) < INFINITE; }

/// The slope of x * sigmoid(u), given x * du/dx.
inline float gated_slope(float u, float x_du) {
  const float gate = sigmoid(u);
  return gate + x_du * gate * (1 - gate);
}
inline float gelu_slope(float x) {
  x = clamp(x, -12, 12);
  return 0.5F + 0.5F * erff(x * 0.707106781F) + x * 0.398942280F * expf(-0.5F * x * x);
}
inline float gelu_tanh_slope(float x) {
  return gated_slope(x * (1.59576912F + 0.0713548163F * x * x), x * (1.59576912F + 0.214064449F * x * x));
}

/// Folds a value over the `Lanes` threads that share a row, in a fixed order, and gives each the result.
/// Those threads are `Step` apart in a block of `Threads`.
template <int Threads, int Lanes, int Step, class T, class Fold>
T fold_lanes(T value, Fold fold) {
#pragma unroll
  for (int distance = Step; distance < 32 && distance < Lanes * Step; distance *= 2)
    value = fold(value, __shfl_xor_sync(~0U, value, distance));
  if constexpr (Lanes * Step > 32) {
    __shared__ T parts[Threads];
    __syncthreads();
    parts[threadIdx.x] = value;
    __syncthreads();
    constexpr int span = Lanes * Step, hop = Step > 32 ? Step : 32;
    const int first = threadIdx.x / span * span + threadIdx.x % hop;
    value = parts[first];
#pragma unroll
    for (int at = hop; at < span; at += hop) value = fold(value, parts[first + at]);
  }
  return value;
}
