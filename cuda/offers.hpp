// What the module's kernels have in common when they answer a query.
#pragma once

#include "cuda/sweep.hpp"
#include "engine/kernels/gpu_placement.hpp"
#include "engine/kernels/kernel.hpp"

namespace actorflow::cuda {

/// Device code computes these in float32.
inline constexpr DTypeSet reals = dtypes::halves | DTypeSet{DType::float32};

/// The forms of a node's ports.
struct Ports {
  /// All on the device and row-major, in the dtypes that the model's precision asks for.
  explicit Ports(const Query& query);
  /// The same in the dtypes that the model declares.
  static Ports declared(const Query& query);

  /// For inputs that are sizes or settings, which binding reads: all from this one on.
  void keep_on_host_from(size_t port);
  /// Gives a layout to each port on the device that has this rank.
  void set_layout(const Site& site, size_t rank, const Layout& layout);

  std::vector<Form> inputs, outputs;
};

using BindPorts = std::function<Launch(const Ports&, const Site&)>;

/// A kernel that costs its traffic, and so many operations besides.
Candidate candidate_for(const Query& query, const Ports& ports, BindPorts bind, double operations = 0);
inline void offer(Query& query, const Ports& ports, BindPorts bind, double operations = 0) {
  query.offer(candidate_for(query, ports, std::move(bind), operations));
}
/// Offers it once for each layout that the target has at the rank of input 0, or else of output 0.
void offer_in_each_layout(Query& query, const Ports& ports, const BindPorts& bind);

/// Requires that each port has a rank, and that output 0 is one of `reals`.
bool require_reals(Query& query);

/// A kernel of the cuda target. It is not asked about nodes that only work out sizes.
Kernel gpu_kernel(std::string name, Texts ops, void (*offer)(Query&));

/// The operators in a table.
template <class Entry>
Texts names_in(const std::map<std::string, Entry>& table) {
  Texts names;
  for (const auto& [name, entry] : table) names.push_back(name);
  return names;
}

/// Builds the sweep that computes a node, at real sizes.
class NodeSweep {
 public:
  NodeSweep(const Ports& ports, const Site& site, Shape whole);

  /// Each returns the name of the element. By default a port is broadcast to the whole.
  std::string read(size_t port);
  std::string read(size_t port, Operand operand);
  std::string count(Operand counter);
  /// For an input with one value for each place on an axis.
  std::string read_along(size_t port, size_t axis);
  /// For an output that an earlier sweep wrote.
  std::string read_output(size_t port);
  /// A number as an argument, so that another value needs no other kernel.
  std::string number(Word value);
  std::string real(double value) { return "__longlong_as_double(" + number(word_of(value)) + ")"; }

  /// Both do nothing for an output that is left out.
  void write(size_t port, std::string text);
  void write(size_t port, std::string text, Operand operand);
  /// Writes an input in place.
  void overwrite(size_t port, std::string text);
  /// For an output with one element for each row, whether or not it keeps the reduced axes.
  void write_rows(size_t port, std::string text);

  void reduce(std::vector<bool> axes) { space_.reduced = std::move(axes); }
  void reduce_from(size_t axis);
  void reduce_along(size_t axis);
  std::string let(std::string text, Formula::Fold fold = Formula::Fold::none) {
    return formula.let(std::move(text), fold);
  }

  /// Nothing if the whole is empty, since a fold of no elements is the portable kernel's to define.
  Launch launch() const;

  Formula formula;

 private:
  const Ports& ports_;
  const Site& site_;
  Space space_;
  /// A port past the inputs is an output.
  std::vector<size_t> read_ports_, written_ports_;
  std::vector<Word> numbers_;
};

/// One over the root of a variance plus the node's epsilon.
std::string inverse_deviation(Formula& formula, const Site& site, const std::string& variance);

/// One launch after another.
Launch in_turn(std::vector<Launch> launches);

}  // namespace actorflow::cuda
