#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/tensor/shape.hpp"

namespace actorflow {

/// A size that is either fixed or symbolic, so one shape rule serves both planning and binding.
///
/// A symbolic size carries a nominal value, for costs, and a fingerprint: its expression evaluated at a
/// random point modulo a large prime. Equal polynomials have equal fingerprints, and `(b * 384) / b` is
/// seen to be fixed, with no algebra at all.
class Dim {
 public:
  static constexpr bool is_shown_bare = true;

  Dim(int64_t size = 0) : size_(size) {}  // NOLINT(google-explicit-constructor): rules mix in plain numbers
  /// A size unrelated to any other.
  static Dim unknown(int64_t nominal = 16);
  /// Takes a dim apart and puts it together again, for moving it through tensors.
  static Dim with_symbol(int64_t nominal, uint64_t symbol);
  uint64_t symbol() const { return symbol_; }

  bool is_fixed() const { return symbol_ == 0; }
  /// The size, or the nominal size if it is symbolic.
  int64_t size() const { return size_; }

  /// Whether the two are sure to be equal. Where they may differ, as two unrelated symbols may, this is
  /// false.
  friend bool operator==(Dim a, Dim b) {
    return a.symbol_ == b.symbol_ && (!a.is_fixed() || a.size_ == b.size_);
  }

  friend Dim operator+(Dim a, Dim b);
  friend Dim operator-(Dim a, Dim b);
  friend Dim operator*(Dim a, Dim b);
  /// Rounds toward minus infinity.
  friend Dim floor_divide(Dim a, Dim b);
  /// For a quotient that is whole whenever the model is valid.
  friend Dim exact_divide(Dim a, Dim b);
  friend Dim min(Dim a, Dim b);
  friend Dim max(Dim a, Dim b);
  /// The size of an axis on which the two are broadcast against each other.
  friend Dim broadcast(Dim a, Dim b);

 private:
  uint64_t fingerprint() const;
  static Dim from_fingerprint(int64_t nominal, uint64_t fingerprint);
  static Dim opaque(char operation, Dim a, Dim b, int64_t nominal);

  int64_t size_;
  uint64_t symbol_ = 0;
};

using Dims = std::vector<Dim>;

/// The size of an input's axis that the model leaves open. Costs are computed at a batch of 1 and a length of
/// 128.
inline Dim open_size(size_t axis) { return Dim::unknown(axis == 0 ? 1 : 128); }

inline Dim ceil_divide(Dim a, Dim b) { return floor_divide(a + b - 1, b); }

/// False only where the two are sure to differ. Shape rules reject a node on this, never on `!=`.
inline bool may_equal(Dim a, Dim b) { return !a.is_fixed() || !b.is_fixed() || a.size() == b.size(); }
bool may_equal(const Dims& a, const Dims& b);

/// Whether each pair of sizes is equal, or symbolic on both sides. Such sizes rarely differ, so a fusion may
/// bet on them: its kernel declines the shapes where they do.
bool likely_equal(const Dims& a, const Dims& b);

/// The better known of two sizes that must be equal. Fails where they are sure to differ.
Dim unify(Dim a, Dim b);

/// NumPy's broadcasting. Fails where the shapes are sure not to fit.
Dims broadcast(const Dims& a, const Dims& b);

Dim product(std::span<const Dim> dims);
bool all_fixed(std::span<const Dim> dims);
Dims to_dims(const Shape& shape);
/// The sizes, nominal where symbolic.
Shape to_shape(std::span<const Dim> dims);

/// A fixed size reads `128`, and a symbolic one `~128`.
std::string to_string(Dim dim);

}  // namespace actorflow
