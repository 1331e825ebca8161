#include "cuda/sweep.hpp"

#include <algorithm>

#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

using Fold = Formula::Fold;

// A thread keeps its part of a row in registers if that is at most this many packs. A longer row is read
// again for each fold.
constexpr int64_t max_kept_packs = 4;

// The kernel passes over its row once for each fold, and once more for the results. Each pass spells out all
// the lines before it, and the compiler drops those that it does not need.
//
// Its words are the fault's address and signature, the arrays, the numbers, and then sizes and strides.
class Writer {
 public:
  Writer(const Space& space, const Tiling& tiling, const Formula& formula, size_t numbers)
      : tiling_(tiling), formula_(formula), operands_(space.inputs), inputs_(space.inputs.size()) {
    operands_.insert(operands_.end(), space.outputs.begin(), space.outputs.end());
    const int64_t columns = count_of(tiling.row.shape), trips = divide_up(columns, tiling.lanes);
    kept_packs_ = trips <= max_kept_packs ? trips : 0;
    declare_arguments(numbers);
    line("const Count columns = {};", columns == 1 ? "1" : word(columns));
    locate_row();
    line("await_inputs();");
    for (size_t index = 0; index < inputs_; ++index)
      line("Pack<{}, width> in{}[{}];", type(index), index, std::max<int64_t>(kept_packs_, 1));
    if (kept_packs_ > 0) for_each_column("columns", [&] { load(); });
    for (size_t index = 0; index < formula.lines.size(); ++index) {
      if (formula.lines[index].fold != Fold::none) fold(index);
    }
    store();
  }

  std::string source() const {
    return fmt::format(
        "using Index = {0};\nusing Count = u{0};\nconstexpr int width = {1}, lanes = {2}, threads = {3};\n"
        "extern \"C\" __global__ void __launch_bounds__(threads) run(const Words<{4}> w) {{\n{5}}}\n",
        tiling_.is_small ? "int32" : "int64", tiling_.width, tiling_.lanes, tiling_.threads, words.size(),
        text_);
  }

  std::vector<Word> words = {0, 0};

 private:
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_ += fmt::vformat(format.get(), fmt::make_format_args(arguments...)) + '\n';
  }

  std::string word(Word value) {
    words.push_back(value);
    return fmt::format("w[{}]", words.size() - 1);
  }

  std::string_view type(size_t operand) const { return type_name(operands_[operand].dtype); }
  std::string_view trip() const { return kept_packs_ > 0 ? "trip" : "0"; }

  void declare_arguments(size_t numbers) {
    line(
        "const auto checked = [&](int64 index, int64 size) {{ return checked_index(index, size, w[0], w[1]); "
        "}};");
    for (size_t index = 0; index < operands_.size(); ++index) {
      if (!operands_[index].is_counter) line("auto* const array{} = ({}*){};", index, type(index), word(0));
    }
    for (size_t index = 0; index < numbers; ++index) line("const int64 n{} = {};", index, word(0));
    for (size_t index = 0; index < operands_.size(); ++index) {
      const int64_t step = tiling_.steps[index], offset = operands_[index].offset;
      line("const Index step{} = {};", index, step == 0 || step == 1 ? std::to_string(step) : word(step));
      line("Index base{} = {};", index, offset == 0 ? "0" : word(offset));
    }
  }

  // Takes `rest` apart along some axes, and moves each operand's offset there.
  void advance(const Axes& axes, std::string_view offset) {
    for (size_t axis = axes.shape.size(); axis-- > 0;) {
      line("{{ const Count size = {}, index = {};", word(axes.shape[axis]),
           axis == 0 ? "rest" : "rest % size");
      for (size_t index = 0; index < operands_.size(); ++index) {
        if (const int64_t stride = axes.strides[index][axis]; stride != 0)
          line("{}{} += Index(index) * Index({});", offset, index, word(stride));
      }
      line("rest /= size; }}");
    }
  }

  void locate_row() {
    const bool is_along = tiling_.packs_in_row;
    line("constexpr int rows = threads / lanes, lane_step = {};", is_along ? "1" : "rows");
    line("const Count lane = threadIdx.x / lane_step % lanes;");
    line("const Count row = Count(blockIdx.x) * rows + threadIdx.x {};", is_along ? "/ lanes" : "% rows");
    // A thread past the end still takes part in its block's folds.
    line("const bool is_live = row < Count({});", word(count_of(tiling_.kept.shape)));
    line("if (lanes == 1 && !is_live) return;");
    line("Count rest = is_live ? row : 0;");
    advance(tiling_.kept, "base");
  }

  void for_each_column(std::string_view end, const std::function<void()>& body) {
    if (kept_packs_ > 0) {
      line("#pragma unroll\nfor (int trip = 0; trip < {}; ++trip)", kept_packs_);
      line("if (const Count column = lane + trip * lanes; column < {}) {{", end);
    } else {
      line("for (Count column = lane; column < {}; column += lanes) {{", end);
    }
    line("Count rest = column;");
    for (size_t index = 0; index < operands_.size(); ++index) line("Index at{0} = base{0};", index);
    advance(tiling_.row, "at");
    body();
    line("}}");
  }

  void load() {
    for (size_t index = 0; index < inputs_; ++index) {
      const Operand& input = operands_[index];
      const std::string from =
          fmt::format("array{0} + at{0} + ({1})", index, input.shift.empty() ? "0" : input.shift);
      if (input.is_counter) {
        line("for (int v = 0; v < width; ++v) in{0}[{1}].at[v] = at{0} + v * step{0};", index, trip());
      } else if (tiling_.is_contiguous[index]) {
        line("in{}[{}] = *(const Pack<{}, width>*)({});", index, trip(), type(index), from);
      } else {
        line("in{0}[{1}].gather({2}, step{0});", index, trip(), from);
      }
      line("const auto x{0} = widen(in{0}[{1}].at[0]);", index, trip());
    }
  }

  // Opens a loop over a pack, with the first `count` lines of the formula in it.
  void begin_elements(size_t count) {
    if (kept_packs_ == 0) load();
    line("#pragma unroll\nfor (int v = 0; v < width; ++v) {{");
    for (size_t index = 0; index < inputs_; ++index)
      line("const auto x{0} = widen(in{0}[{1}].at[v]);", index, trip());
    for (size_t index = 0; index < count; ++index) {
      const auto& [text, fold] = formula_.lines[index];
      line("const auto t{} = {};", index, fold == Fold::none ? text : fmt::format("folded{}[v]", index));
    }
  }

  void fold(size_t index) {
    const auto& [text, kind] = formula_.lines[index];
    const auto [function, identity] = kind == Fold::max   ? std::pair("maximum", "-INFINITE")
                                      : kind == Fold::min ? std::pair("minimum", "INFINITE")
                                                          : std::pair("plus", "0");
    line("{1} folded{0}[width];\n{{ using Part = {1};\nauto& parts = folded{0};", index,
         kind == Fold::wide_sum ? "double" : "float");
    line("const auto fold = [](Part a, Part b) {{ return {}(a, b); }};", function);
    line("for (Part& part : parts) part = {};", identity);
    for_each_column("columns", [&] {
      begin_elements(index);
      line("parts[v] = fold(parts[v], {}); }}", text);
    });
    const std::string across = "fold_lanes<threads, lanes, lane_step>";
    if (tiling_.packs_in_row) {
      line("Part total = parts[0];\nfor (int v = 1; v < width; ++v) total = fold(total, parts[v]);");
      line("total = {}(total, fold);\nfor (Part& part : parts) part = total;", across);
    } else {
      line("#pragma unroll\nfor (Part& part : parts) part = {}(part, fold);", across);
    }
    if (kind == Fold::mean)
      line("for (Part& part : parts) part /= float(columns){};", tiling_.packs_in_row ? " * width" : "");
    line("}}");
  }

  bool is_one_a_row(size_t operand) const {
    return std::ranges::all_of(tiling_.row.strides[operand], [](int64_t stride) { return stride == 0; });
  }

  void store() {
    bool has_whole_rows = false;
    for (size_t index = inputs_; index < operands_.size(); ++index) has_whole_rows |= !is_one_a_row(index);
    line("if (!is_live) return;");
    for_each_column(has_whole_rows ? "columns" : "1", [&] {
      for (size_t index = inputs_; index < operands_.size(); ++index)
        line("Pack<{}, width> out{};", type(index), index);
      begin_elements(formula_.lines.size());
      for (size_t index = inputs_; index < operands_.size(); ++index)
        line("out{}.at[v] = narrow<{}>({});", index, type(index), formula_.results[index - inputs_]);
      line("}}");
      for (size_t index = inputs_; index < operands_.size(); ++index) {
        if (is_one_a_row(index)) line("if (column == 0)");
        if (tiling_.is_contiguous[index]) {
          line("*(Pack<{1}, width>*)(array{0} + at{0}) = out{0};", index, type(index));
        } else {
          line("out{0}.scatter(array{0} + at{0}, step{0});", index);
        }
      }
    });
  }

  const Tiling& tiling_;
  const Formula& formula_;
  std::vector<Operand> operands_;
  size_t inputs_;
  int64_t kept_packs_;
  std::string text_;
};

}  // namespace

Sweep::Sweep(const Space& space, const Formula& formula, size_t numbers) {
  if (count_of(space.shape) == 0) return;
  const Tiling tiling(space);
  Writer writer(space, tiling, formula, numbers);
  kernel_ = DeviceKernel(writer.source());
  words_ = std::move(writer.words);
  blocks_ = divide_up(count_of(tiling.kept.shape), tiling.rows_per_block());
  threads_ = tiling.threads;
}

void Sweep::operator()(Queue& queue, const std::vector<const void*>& arrays,
                       const std::vector<Word>& numbers) const {
  if (blocks_ == 0) return;
  std::vector<Word> words = words_;
  auto next = words.begin();
  *next++ = word_of(queue.fault);
  *next++ = queue.signature;
  for (const void* array : arrays) *next++ = word_of(array);
  std::ranges::copy(numbers, next);
  kernel_.launch(queue, blocks_, threads_, words);
}

}  // namespace actorflow::cuda
