// TfIdfVectorizer, which counts the n-grams of tokens.
#include <algorithm>
#include <unordered_map>

#include "engine/check.hpp"
#include "engine/ops/operator.hpp"
#include "engine/ops/tables.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

const TableNames pool_names{"pool_strings", "pool_int64s"};

// The n-grams of the pool, as a tree of their prefixes. A token goes by its number in the dictionary.
class Vocabulary {
 public:
  explicit Vocabulary(const Attributes& attributes) : Vocabulary(attributes, table(attributes, pool_names)) {}

  const Dictionary& tokens() const { return tokens_; }
  int64_t size() const { return size_; }

  // Calls `found(number)` for each place where an n-gram of the pool occurs.
  template <class Found>
  void find_in(std::span<const int64_t> text, const Found& found) const {
    const int64_t length = std::ssize(text);
    for (int64_t step = 1; step <= std::min(most_skips_, length) + 1; ++step) {
      // A single token skips nothing, so it counts once.
      const int64_t shortest = step == 1 ? shortest_ : std::max<int64_t>(shortest_, 2);
      for (int64_t start = 0; start < length; ++start) {
        int64_t prefix = text[start];
        for (int64_t taken = 1, next = start + step; prefix != tokens_.size(); ++taken, next += step) {
          if (taken >= shortest && numbers_[prefix] != none) found(numbers_[prefix]);
          if (taken >= longest_ || next >= length) break;
          const auto longer = longer_.find(link(prefix, text[next]));
          prefix = longer == longer_.end() ? tokens_.size() : longer->second;
        }
      }
    }
  }

 private:
  static constexpr int64_t none = -1;

  Vocabulary(const Attributes& attributes, const Tensor& pool)
      : tokens_(pool),
        shortest_(attributes.integer("min_gram_length")),
        longest_(attributes.integer("max_gram_length")),
        most_skips_(attributes.integer("max_skip_count")),
        numbers_(tokens_.size() + 1, none) {
    check(shortest_ > 0 && shortest_ <= longest_ && most_skips_ >= 0,
          "its n-gram lengths or skips are out of range");
    Integers starts = attributes.integers("ngram_counts");
    starts.push_back(pool.count());
    check(starts.front() >= 0 && std::ranges::is_sorted(starts), "ngram_counts must rise within the pool");
    const Integers numbered = tokens_.places_of(pool);
    for (int64_t length = 1; length < std::ssize(starts); ++length) {
      check((starts[length] - starts[length - 1]) % length == 0, "the pool holds a partial {}-gram", length);
      for (int64_t start = starts[length - 1]; start < starts[length]; start += length)
        add(std::span(numbered).subspan(start, length));
    }
  }

  int64_t link(int64_t prefix, int64_t token) const { return prefix * (tokens_.size() + 1) + token; }

  void add(std::span<const int64_t> gram) {
    int64_t prefix = gram[0];
    for (int64_t token : gram.subspan(1)) {
      const auto [longer, is_new] = longer_.try_emplace(link(prefix, token), std::ssize(numbers_));
      if (is_new) numbers_.push_back(none);
      prefix = longer->second;
    }
    check(numbers_[prefix] == none, "the pool holds a {}-gram twice", gram.size());
    numbers_[prefix] = size_++;
  }

  Dictionary tokens_;
  int64_t shortest_, longest_, most_skips_, size_ = 0;
  // For each prefix, its number among the n-grams. The first prefixes are the single tokens.
  Integers numbers_;
  std::unordered_map<int64_t, int64_t> longer_;
};

enum class Weighting : uint8_t { frequency, presence, both };

Compute prepare_vectorizer(const Operands& node) {
  const Attributes& attributes = node.attributes();
  const auto vocabulary = std::make_shared<const Vocabulary>(attributes);
  const auto weighting = static_cast<Weighting>(attributes.choice("mode", {"TF", "IDF", "TFIDF"}));
  const Tensor columns = table(attributes, {"ngram_indexes"}),
               ones = Tensor::list(std::vector<float>(columns.count(), 1));
  const Tensor weights = weighting == Weighting::frequency ? ones : table(attributes, {"weights"}, ones);
  check(columns.count() == vocabulary->size() && weights.count() == vocabulary->size(),
        "it needs an index and a weight for each of the pool's {} n-grams", vocabulary->size());
  return [=](const Call& call) {
    const Integers tokens = vocabulary->tokens().places_of(call.input(0));
    const int64_t length = call.input(0).shape().back(), width = call.output().shape().back();
    parallel_for(call.output().count() / width, 20.0 * length + 0.1 * width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* features = call.output().data<float>() + row * width;
        std::fill_n(features, width, 0.F);
        vocabulary->find_in(std::span(tokens).subspan(row * length, length), [&](int64_t gram) {
          float& feature = features[columns.data<int64_t>()[gram]];
          feature = (weighting == Weighting::presence ? 0 : feature) + weights.data<float>()[gram];
        });
      }
    });
  };
}

void vectorizer_shapes(Site& site) {
  Dims dims = site.dims(0);
  check(dims.size() == 1 || dims.size() == 2, "the input must have 1 or 2 axes");
  // Not copied, since this runs each time that the count of tokens is only known during the run.
  const auto* columns = std::get_if<Integers>(site.attributes().find("ngram_indexes"));
  check(columns != nullptr && !columns->empty(), "ngram_indexes must be one or more places in the output");
  const auto [least, most] = std::ranges::minmax(*columns);
  check(least >= 0, "ngram_indexes must be one or more places in the output");
  dims.back() = Dim(most) + 1;
  site.set_dims(0, std::move(dims));
}

const OperatorFamily family{"Text",
                            {
                                {.name = "TfIdfVectorizer",
                                 .dtypes = {DType::int32, DType::int64, DType::string},
                                 .types = rules::yields(DType::float32),
                                 .shapes = vectorizer_shapes,
                                 .prepare = prepare_vectorizer},
                            }};

}  // namespace
}  // namespace actorflow
