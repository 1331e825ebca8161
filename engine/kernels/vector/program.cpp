#include "engine/kernels/vector/program.hpp"

#include <algorithm>

#include "engine/kernels/cost.hpp"
#include "engine/kernels/scratch.hpp"

namespace actorflow {

class Program::Compiler {
 public:
  using Term = Expression::Term;

  Compiler(Program& program, const Expression& expression, const std::vector<bool>& uniform_inputs)
      : program_(program),
        expression_(expression),
        uniform_inputs_(uniform_inputs),
        slots_(expression.terms.size()) {}

  void compile() {
    const auto& terms = expression_.terms;
    for (int32_t output : expression_.outputs) ++slots_[output].readers;
    for (size_t index = terms.size(); index-- > 0;) {
      if (slots_[index].readers == 0 || terms[index].kind == Term::input) continue;
      for (int32_t operand : {terms[index].a, terms[index].b}) {
        if (operand != absent) ++slots_[operand].readers;
      }
    }
    for (int32_t index = 0; index < std::ssize(terms); ++index) {
      if (slots_[index].readers > 0) place(index, terms[index]);
    }
    for (int32_t port = 0; int32_t output : expression_.outputs) {
      const Slot& slot = slots_[output];
      const Operand target = output_port(port++);
      program_.uniform_outputs_.push_back(slot.is_uniform);
      if (slot.place.kind == target.kind && slot.place.index == target.index) continue;
      program_.instructions_.push_back(
          {tile_function("Identity"), target, slot.place, {}, 0, 0, slot.is_uniform, false});
    }
  }

 private:
  struct Slot {
    Operand place;
    bool is_uniform = true;
    int32_t readers = 0;
  };

  Operand output_port(int64_t port) const {
    return {Operand::port, static_cast<int32_t>(std::ssize(uniform_inputs_) + port)};
  }

  void place(int32_t index, const Term& term) {
    Slot& slot = slots_[index];
    if (term.kind == Term::input) {
      slot.place = {Operand::port, term.a};
      slot.is_uniform = uniform_inputs_[term.a];
    } else if (term.kind == Term::constant) {
      slot.place = {Operand::constant, static_cast<int32_t>(program_.constants_.size())};
      program_.constants_.push_back(term.alpha);
    } else {
      emit(index, term);
    }
  }

  void emit(int32_t index, const Term& term) {
    const Slot a = read(term.a), b = term.b == absent ? Slot{} : read(term.b);
    const bool on_uniform = a.is_uniform && b.is_uniform;
    const Uniform which = on_uniform || term.b == absent ? Uniform::neither
                          : a.is_uniform                 ? Uniform::a
                          : b.is_uniform                 ? Uniform::b
                                                         : Uniform::neither;
    const auto output = std::ranges::find(expression_.outputs, index);
    Slot& slot = slots_[index];
    slot.place = output != expression_.outputs.end() ? output_port(output - expression_.outputs.begin())
                                                     : take_scratch();
    slot.is_uniform = on_uniform || term.kind != Term::function;
    program_.instructions_.push_back({tile_function(term.name, which), slot.place, a.place, b.place,
                                      term.alpha, term.beta, on_uniform, term.kind == Term::mean});
    program_.element_ns_ += on_uniform ? 0 : arithmetic_ns(vector_functions().at(term.name).operations);
  }

  Slot read(int32_t index) {
    Slot& slot = slots_[index];
    if (--slot.readers == 0 && slot.place.kind == Operand::scratch) free_.push_back(slot.place);
    return slot;
  }

  Operand take_scratch() {
    if (free_.empty()) return {Operand::scratch, program_.scratch_tiles_++};
    const Operand tile = free_.back();
    free_.pop_back();
    return tile;
  }

  Program& program_;
  const Expression& expression_;
  const std::vector<bool>& uniform_inputs_;
  std::vector<Slot> slots_;
  std::vector<Operand> free_;
};

Program::Program(const Expression& expression, const std::vector<bool>& is_uniform) {
  Compiler(*this, expression, is_uniform).compile();
}

void Program::run(const Tile* ports, int64_t rows, int64_t columns) const {
  if (scratch_tiles_ == 0) return execute(ports, nullptr, rows, columns);
  execute(ports, Scratch(scratch_tiles_ * rows * columns).data(), rows, columns);
}

void Program::execute(const Tile* ports, float* scratch, int64_t rows, int64_t columns) const {
  const auto tile = [&](Operand operand) -> Tile {
    if (operand.kind == Operand::port) return ports[operand.index];
    if (operand.kind == Operand::scratch) return {scratch + operand.index * rows * columns, columns};
    return {const_cast<float*>(constants_.data()) + operand.index, 0};
  };
  for (const Instruction& step : instructions_) {
    const int64_t width = step.is_uniform ? 1 : columns;
    step.function({tile(step.out), tile(step.a), tile(step.b), rows, width, step.alpha,
                   step.is_mean ? 1 / static_cast<float>(width) : step.beta});
  }
}

}  // namespace actorflow
