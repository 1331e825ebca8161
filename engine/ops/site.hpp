#pragma once

#include "engine/ops/operands.hpp"

namespace actorflow {

/// The inference context: a node, the facts about its inputs, and the outputs' for the rules to fill in.
class Site final : public Operands {
 public:
  /// Ends a shape rule that asked for something not known yet.
  struct NotYetKnown {};

  /// `inputs` must outlive the site, and holds null where an input is left out.
  Site(const Node& node, std::vector<const Facts*> inputs);

  const Facts& input(size_t port) const;
  std::span<const Facts* const> inputs() const { return inputs_; }
  const Facts& output(size_t port = 0) const { return outputs.at(port); }

  DType dtype(size_t port) const override { return input(port).dtype; }
  Dims dims(size_t port) const override { return known_dims(port); }
  size_t rank(size_t port) const override { return known_dims(port).size(); }
  const Tensor& value(size_t port) const override;
  Dims elements(size_t port) const override;

  /// Both do nothing for an output past the node's last.
  void set_dtype(size_t port, DType dtype);
  void set_dims(size_t port, Dims dims);
  /// Gives the elements of an int64 output, for operators whose result follows from shapes alone.
  void set_elements(size_t port, const Dims& elements);
  /// Fails unless those of the inputs that are present have one dtype.
  void require_same_dtype(std::initializer_list<size_t> ports) const;

  std::vector<Facts> outputs;
  /// For a fused node, the facts about each value of its body.
  std::vector<Facts> interior;

 private:
  const Dims& known_dims(size_t port) const;
  std::string describe_input(size_t port) const override { return format_as(input(port)); }

  std::vector<const Facts*> inputs_;
};

/// The elements of a value as dims, symbolic where they follow from symbolic sizes.
Dims elements_of(const Facts& facts);

}  // namespace actorflow
