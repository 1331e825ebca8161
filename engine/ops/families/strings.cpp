// Operators that join, match, cut and clean strings.
#include "engine/tensor/strings.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "engine/check.hpp"
#include "engine/ops/copying.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/letter_case.hpp"
#include "engine/tensor/utf8.hpp"

namespace actorflow {
namespace {

using Pieces = std::vector<std::string_view>;
using Pattern = std::shared_ptr<const RE2>;

constexpr double character_ns = 5;

// The rough time to go through one of a tensor's strings.
double string_ns(const Pieces& texts) {
  size_t length = 0;
  for (std::string_view text : texts) length += text.size();
  return 20 + character_ns * length / std::max<size_t>(texts.size(), 1);
}

void concatenate(const Call& call) {
  const Tensor& output = call.output();
  Texts joined(output.count());
  for (const Tensor* input : call.inputs()) {
    copy_into(output, input->bytes(), broadcast_strides(input->shape(), output.shape()));
    for (size_t index = 0; String element : output.values<String>()) joined[index++] += view_of(element);
  }
  fill_strings(output, Pieces(joined.begin(), joined.end()));
}

// Each match takes a lock of the pattern, so threads that share one are slower than one thread.
Pattern compile(const std::string& text, bool takes_longest) {
  RE2::Options options(RE2::Quiet);
  options.set_longest_match(takes_longest);
  auto pattern = std::make_shared<const RE2>(text, options);
  check(pattern->ok(), "{:?} is not a regular expression: {}", text, pattern->error());
  return pattern;
}

Compute prepare_match(const Operands& node) {
  return [pattern = compile(node.attributes().text("pattern"), false)](const Call& call) {
    std::ranges::transform(to_strings(call.input(0)), call.output().data<bool>(),
                           [&](std::string_view text) { return RE2::FullMatch(text, *pattern); });
  };
}

// A last axis with the pieces of each string of input 0.
void pieces_shapes(Site& site) {
  Dims dims = site.dims(0);
  site.set_dims(1, dims);
  dims.push_back(Dim::unknown());
  site.set_dims(0, std::move(dims));
}

template <class Cut>
std::vector<Pieces> cut_each(const Tensor& strings, bool is_parallel, const Cut& cut) {
  const Pieces texts = to_strings(strings);
  std::vector<Pieces> rows(texts.size());
  parallel_for(std::ssize(texts), is_parallel ? string_ns(texts) : 0, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) rows[i] = cut(texts[i]);
  });
  return rows;
}

Tensor padded_rows(Shape shape, const std::vector<Pieces>& rows, std::string_view padding) {
  size_t width = 0;
  for (const Pieces& row : rows) width = std::max(width, row.size());
  shape.push_back(static_cast<int64_t>(width));
  const Tensor padded(DType::string, std::move(shape));
  Pieces all(padded.count(), padding);
  for (size_t row = 0; row < rows.size(); ++row) std::ranges::copy(rows[row], all.begin() + row * width);
  fill_strings(padded, all);
  return padded;
}

Pieces split_text(std::string_view text, std::string_view delimiter, int64_t splits) {
  constexpr std::string_view blanks = " \t\n\v\f\r";
  if (delimiter.empty()) text = text.substr(0, text.find_last_not_of(blanks) + 1);
  Pieces pieces;
  for (bool goes_on = !text.empty(); goes_on;) {
    if (delimiter.empty()) text.remove_prefix(text.find_first_not_of(blanks));
    const size_t end = std::ssize(pieces) == splits ? std::string_view::npos
                       : delimiter.empty()          ? text.find_first_of(blanks)
                                                    : text.find(delimiter);
    pieces.push_back(text.substr(0, end));
    goes_on = end != std::string_view::npos;
    if (goes_on) text.remove_prefix(end + delimiter.size());
  }
  return pieces;
}

void split(const Call& call) {
  const std::string delimiter = call.attributes().text("delimiter", "");
  const int64_t splits = call.attributes().integer("maxsplit", -1);
  const auto rows = cut_each(call.input(0), true,
                             [&](std::string_view text) { return split_text(text, delimiter, splits); });
  call.set_output(0, padded_rows(call.input(0).shape(), rows, ""));
  if (call.has_output(1)) std::ranges::transform(rows, call.output(1).data<int64_t>(), std::ranges::ssize);
}

// ONNX Runtime's operator, which scikit-learn's exporter puts in front of TfIdfVectorizer.
class Tokenizer {
 public:
  explicit Tokenizer(const Attributes& attributes)
      : padding_(attributes.text("pad_value")),
        has_marks_(attributes.flag("mark")),
        least_characters_(attributes.integer("mincharnum")) {
    check(least_characters_ > 0, "mincharnum must be positive");
    const Texts separators = attributes.texts("separators", Texts{});
    const std::string token = attributes.text("tokenexp", "");
    check(separators.empty() != token.empty(), "it needs either separators or a tokenexp");
    if (separators == Texts{""} || token == ".") {
      token_ = compile("(?s).", true);
    } else if (!token.empty()) {
      token_ = compile(token, true);
      list_word_bytes();
    } else {
      for (const std::string& separator : separators) separators_.push_back(compile(separator, true));
    }
  }

  Tensor tokenize(const Tensor& strings) const {
    auto rows = cut_each(strings, word_bytes_.has_value(), [&](std::string_view text) {
      character_count(text);
      if (word_bytes_) return words(text);
      return token_ ? matches(text) : between_separators(text);
    });
    if (has_marks_ && !std::ranges::all_of(rows, &Pieces::empty)) {
      for (Pieces& row : rows) {
        row.insert(row.begin(), "\x02");
        row.emplace_back("\x03");
      }
    }
    return padded_rows(strings.shape(), rows, padding_);
  }

 private:
  // The usual pattern, such as [a-z0-9]+, is a run of some ASCII characters. A table finds those.
  void list_word_bytes() {
    static const RE2 is_run(R"(\[[[:alnum:]_'-]+\]\+)");
    if (!RE2::FullMatch(token_->pattern(), is_run)) return;
    word_bytes_.emplace();
    for (char byte = ' '; byte <= '~'; ++byte)
      (*word_bytes_)[static_cast<uint8_t>(byte)] = RE2::FullMatch({&byte, 1}, *token_);
  }

  Pieces words(std::string_view text) const {
    const auto is_in_word = [&](uint8_t byte) { return (*word_bytes_)[byte]; };
    Pieces tokens;
    tokens.reserve(text.size() / 4);
    for (const char* end = text.begin(); end != text.end();) {
      const char* start = std::find_if(end, text.end(), is_in_word);
      end = std::find_if_not(start, text.end(), is_in_word);
      if (end - start >= least_characters_) tokens.emplace_back(start, end);
    }
    return tokens;
  }

  bool is_long_enough(std::string_view token) const {
    return least_characters_ == 1 ? !token.empty()
                                  : std::cmp_greater_equal(character_count(token), least_characters_);
  }

  static bool find(const RE2& pattern, std::string_view text, size_t start, std::string_view& match) {
    return start < text.size() && pattern.Match(text, start, text.size(), RE2::UNANCHORED, &match, 1);
  }

  // Where to look next. A match that is not taken is passed by one character.
  static size_t after(std::string_view text, std::string_view match, bool is_taken) {
    std::string_view rest = text.substr(match.data() - text.data() + (is_taken ? match.size() : 0));
    if (!is_taken && !rest.empty()) take_character(rest);
    return text.size() - rest.size();
  }

  Pieces matches(std::string_view text) const {
    Pieces tokens;
    std::string_view match;
    for (size_t start = 0; find(*token_, text, start, match);) {
      const bool is_taken = is_long_enough(match);
      if (is_taken) tokens.push_back(match);
      start = after(text, match, is_taken);
    }
    return tokens;
  }

  Pieces between_separators(std::string_view whole) const {
    Pieces tokens{whole};
    for (const Pattern& separator : separators_) {
      for (std::string_view text : std::exchange(tokens, {})) {
        size_t start = 0;
        for (std::string_view match; find(*separator, text, start, match);
             start = after(text, match, !match.empty()))
          tokens.emplace_back(text.data() + start, match.data());
        tokens.push_back(text.substr(start));
      }
      std::erase_if(tokens, [&](std::string_view token) { return !is_long_enough(token); });
    }
    return tokens;
  }

  std::string padding_;
  bool has_marks_;
  int64_t least_characters_;
  Pattern token_;
  std::optional<std::array<bool, 256>> word_bytes_;
  std::vector<Pattern> separators_;
};

Compute prepare_tokenizer(const Operands& node) {
  return [tokenizer = Tokenizer(node.attributes())](const Call& call) {
    call.set_output(0, tokenizer.tokenize(call.input(0)));
  };
}

void normalizer_shapes(Site& site) {
  Dims dims = site.dims(0);
  check(dims.size() == 1 || (dims.size() == 2 && may_equal(dims[0], 1)),
        "the input must be a list, or one row");
  if (!site.attributes().texts("stopwords", Texts{}).empty()) dims.back() = Dim::unknown();
  site.set_dims(0, std::move(dims));
}

Compute prepare_normalizer(const Operands& node) {
  const Attributes& attributes = node.attributes();
  const LetterCase letters(attributes.text("locale", ""));
  const bool minds_case = attributes.flag("is_case_sensitive");
  const auto spelling = [=](std::string_view text) {
    return minds_case ? std::string(text) : letters.lower(text);
  };
  const auto stop_words = std::make_shared<std::unordered_set<std::string>>();
  for (const std::string& word : attributes.texts("stopwords", Texts{})) stop_words->insert(spelling(word));
  enum Action : uint8_t { none, lower, upper };
  const size_t action = attributes.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  return [=](const Call& call) {
    Pieces texts = to_strings(call.input(0));
    if (!stop_words->empty()) {
      std::erase_if(texts, [&](std::string_view text) { return stop_words->contains(spelling(text)); });
      if (texts.empty()) texts.emplace_back();
    }
    Texts changed(action == none ? 0 : texts.size());
    parallel_for(std::ssize(changed), string_ns(texts), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        texts[i] = changed[i] = action == lower ? letters.lower(texts[i]) : letters.upper(texts[i]);
    });
    if (call.output()) return fill_strings(call.output(), texts);
    Shape shape = call.input(0).shape();
    shape.back() = std::ssize(texts);
    call.set_output(0, make_strings(std::move(shape), texts));
  };
}

const OperatorFamily family{"Text",
                            {
                                {.name = "StringConcat",
                                 .inputs = {2},
                                 .dtypes = {DType::string},
                                 .types = rules::same_dtypes,
                                 .shapes = rules::broadcast_shape,
                                 .compute = concatenate},
                                {.name = "RegexFullMatch",
                                 .dtypes = {DType::string},
                                 .types = rules::yields(DType::boolean),
                                 .shapes = rules::same_shape,
                                 .prepare = prepare_match},
                                {.name = "StringSplit",
                                 .outputs = {1, 2},
                                 .dtypes = {DType::string},
                                 .types = [](Site& site) { site.set_dtype(1, DType::int64); },
                                 .shapes = pieces_shapes,
                                 .compute = split},
                                {.name = "StringNormalizer",
                                 .dtypes = {DType::string},
                                 .shapes = normalizer_shapes,
                                 .prepare = prepare_normalizer},
                                {.name = "com.microsoft::Tokenizer",
                                 .dtypes = {DType::string},
                                 .shapes = pieces_shapes,
                                 .prepare = prepare_tokenizer},
                            }};

}  // namespace
}  // namespace actorflow
