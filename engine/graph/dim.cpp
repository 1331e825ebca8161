#include "engine/graph/dim.hpp"

#include <algorithm>
#include <atomic>

#include "engine/check.hpp"
#include "engine/tensor/random.hpp"

namespace actorflow {
namespace {

constexpr uint64_t prime = (uint64_t{1} << 61) - 1;

uint64_t multiply(uint64_t a, uint64_t b) { return static_cast<__uint128_t>(a) * b % prime; }

uint64_t inverse(uint64_t value) {
  uint64_t result = 1;
  for (uint64_t exponent = prime - 2; exponent != 0; exponent >>= 1, value = multiply(value, value)) {
    if ((exponent & 1) != 0) result = multiply(result, value);
  }
  return result;
}

uint64_t residue(int64_t value) {
  constexpr auto modulus = static_cast<int64_t>(prime);
  return (value % modulus + modulus) % modulus;
}

// Models write "to the end" as the largest integer, and then compute with it.
int64_t saturate(__int128_t value) {
  return static_cast<int64_t>(std::clamp<__int128_t>(value, INT64_MIN, INT64_MAX));
}

bool both_fixed(Dim a, Dim b) { return a.is_fixed() && b.is_fixed(); }

int64_t floor_quotient(int64_t a, int64_t b) {
  return saturate(static_cast<__int128_t>(a) / b - (b != -1 && a % b != 0 && (a < 0) != (b < 0) ? 1 : 0));
}

}  // namespace

Dim Dim::unknown(int64_t nominal) {
  static std::atomic<uint64_t> counter = 0;
  return from_fingerprint(nominal, mix_bits(++counter) % prime);
}

Dim Dim::with_symbol(int64_t nominal, uint64_t symbol) {
  Dim dim(nominal);
  dim.symbol_ = symbol;
  return dim;
}

uint64_t Dim::fingerprint() const { return is_fixed() ? residue(size_) : symbol_ - 1; }

Dim Dim::from_fingerprint(int64_t nominal, uint64_t fingerprint) {
  return with_symbol(nominal, fingerprint == residue(nominal) ? 0 : fingerprint + 1);
}

Dim Dim::opaque(char operation, Dim a, Dim b, int64_t nominal) {
  if (both_fixed(a, b)) return nominal;
  return from_fingerprint(
      nominal, mix_bits(mix_bits(mix_bits(operation) ^ a.fingerprint()) + b.fingerprint()) % prime);
}

Dim operator+(Dim a, Dim b) {
  const int64_t size = saturate(static_cast<__int128_t>(a.size_) + b.size_);
  return both_fixed(a, b) ? size : Dim::from_fingerprint(size, (a.fingerprint() + b.fingerprint()) % prime);
}

Dim operator-(Dim a, Dim b) {
  const int64_t size = saturate(static_cast<__int128_t>(a.size_) - b.size_);
  return both_fixed(a, b) ? size
                          : Dim::from_fingerprint(size, (a.fingerprint() + prime - b.fingerprint()) % prime);
}

Dim operator*(Dim a, Dim b) {
  const int64_t size = saturate(static_cast<__int128_t>(a.size_) * b.size_);
  return both_fixed(a, b) ? size : Dim::from_fingerprint(size, multiply(a.fingerprint(), b.fingerprint()));
}

Dim floor_divide(Dim a, Dim b) {
  check(b != 0, "a size is divided by zero");
  if (b == 1) return a;
  return Dim::opaque('/', a, b, b.size_ == 0 ? 0 : floor_quotient(a.size_, b.size_));
}

Dim exact_divide(Dim a, Dim b) {
  if (both_fixed(a, b) || b.size_ == 0) return floor_divide(a, b);
  return Dim::from_fingerprint(floor_quotient(a.size_, b.size_),
                               multiply(a.fingerprint(), inverse(b.fingerprint())));
}

Dim min(Dim a, Dim b) { return a == b ? a : Dim::opaque('<', a, b, std::min(a.size_, b.size_)); }

Dim max(Dim a, Dim b) { return a == b ? a : Dim::opaque('>', a, b, std::max(a.size_, b.size_)); }

Dim broadcast(Dim a, Dim b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_fixed() || b.is_fixed()) return unify(a, b);
  // Either symbol may turn out to be 1.
  if (a.symbol_ > b.symbol_) std::swap(a, b);
  return Dim::opaque('b', a, b, std::max(a.size_, b.size_));
}

bool may_equal(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return may_equal(x, y); });
}

bool likely_equal(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return x == y || (!x.is_fixed() && !y.is_fixed()); });
}

Dim unify(Dim a, Dim b) {
  check(may_equal(a, b), "sizes {} and {} must be equal", a, b);
  return b.is_fixed() ? b : a;
}

Dims broadcast(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Dims result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& dim = result[a.size() - b.size() + axis];
    check(dim == 1 || b[axis] == 1 || may_equal(dim, b[axis]), "shapes {} and {} do not broadcast", a, b);
    dim = broadcast(dim, b[axis]);
  }
  return result;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (Dim dim : dims) result = result * dim;
  return result;
}

bool all_fixed(std::span<const Dim> dims) { return std::ranges::all_of(dims, &Dim::is_fixed); }

Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape to_shape(std::span<const Dim> dims) {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Dim::size);
  return shape;
}

std::string to_string(Dim dim) { return fmt::format("{}{}", dim.is_fixed() ? "" : "~", dim.size()); }

}  // namespace actorflow
