// A decoder's attention over its key-value cache, which it appends to.
//
// The queries that share a head of keys are rows of one block, so each key is read once for all of them. A
// row takes its keys in segments that start at fixed positions, and merges their sums in order. Its bits
// therefore do not depend on which thread takes which segment.
#include "engine/ops/cached_attention.hpp"

#include <cmath>

#include "engine/kernels/cpu/cache_pages.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/kernels/vector/attention_rows.hpp"
#include "engine/ops/attention_geometry.hpp"
#include "engine/ops/evaluation.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow::cached_attention {
namespace {

constexpr int64_t segment_tokens = 4 * page_tokens, block_rows = 48;
constexpr WeightSums no_keys{std::numeric_limits<float>::lowest(), 0};

// What a node's attributes say.
struct Settings {
  explicit Settings(const Attributes& attributes)
      : ports(attributes),
        window(attributes),
        undefined_rows(attributes),
        softcap(static_cast<float>(attributes.real("softcap", 0))),
        pairs(attributes.integer("rotary_embedding_dim", 0) / 2),
        is_interleaved(attributes.flag("interleaved")),
        is_merged(attributes.flag("is_merged")) {
    if (attributes.has("scale")) scale = attributes.real("scale");
  }

  Ports ports;
  attention::Window window;
  attention::UndefinedRows undefined_rows;
  std::optional<double> scale;
  float softcap;
  int64_t pairs;
  bool is_interleaved, is_merged;
  /// Of the queries, the keys, the values and the result, where they have four axes.
  std::array<Layout, 4> layouts;
};

// Where the heads of the new tokens lie in a tensor.
struct TokenRows {
  float* row(int64_t sample, int64_t head, int64_t token) const {
    return data + sample * sample_stride + head * head_stride + token * token_stride;
  }

  float* data;
  int64_t sample_stride, head_stride, token_stride;
};

TokenRows rows_of(const Tensor& tensor, int64_t size, int64_t first_column = 0) {
  const Shape& shape = tensor.shape();
  float* data = tensor.data<float>() + first_column;
  if (shape.size() == 3) return {data, shape[1] * shape[2], size, shape[2]};
  const int64_t sample_stride = shape[1] * shape[2] * size;
  return tensor.layout().is_default() ? TokenRows{data, sample_stride, shape[2] * size, size}
                                      : TokenRows{data, sample_stride, size, shape[1] * size};
}

// A query's sums over the keys so far, or over one segment: the weighted values, and then their WeightSums.
class Partials {
 public:
  Partials(int64_t rows, int64_t size)
      : size_(size), stride_(round_up(size + 2, 16)), memory_(rows * stride_) {}

  Tile from_row(int64_t row) const { return {memory_.data() + row * stride_, stride_}; }
  WeightSums sums(int64_t row) const { return {from_row(row).data[size_], from_row(row).data[size_ + 1]}; }
  void set_sums(int64_t row, WeightSums sums) const {
    from_row(row).data[size_] = sums.peak;
    from_row(row).data[size_ + 1] = sums.total;
  }
  void clear(int64_t row) const {
    std::fill_n(from_row(row).data, size_, 0.F);
    set_sums(row, no_keys);
  }
  void merge(int64_t row, const Partials& further, int64_t further_row) const {
    WeightSums merged = sums(row);
    merge_attended(from_row(row).data, merged, further.from_row(further_row).data, further.sums(further_row),
                   size_);
    set_sums(row, merged);
  }

 private:
  int64_t size_, stride_;
  Scratch memory_;
};

class Firing {
 public:
  Firing(const Settings& settings, const Sizes& sizes, const Call& call, Integers ends)
      : settings_(settings),
        ports_(settings.ports),
        sizes_(sizes),
        call_(call),
        ends_(std::move(ends)),
        group_(sizes.heads / sizes.key_heads),
        scoring_{static_cast<float>(settings.scale.value_or(1 / std::sqrt(sizes.key_size))),
                 settings.softcap},
        result_(Form{DType::float32, settings.layouts[3]}, sizes.attended_shape()),
        present_keys_(present(ports_.past_keys, sizes.key_size)),
        present_values_(present(ports_.past_values, sizes.value_size)),
        key_pages_(present_keys_, CacheKind::keys),
        value_pages_(present_values_, CacheKind::values),
        queries_(rows_of(call.input(queries), sizes.key_size)),
        keys_(
            rows_of(call.input(keys), sizes.key_size, settings.is_merged ? sizes.heads * sizes.key_size : 0)),
        values_(rows_of(call.input(values), sizes.value_size,
                        settings.is_merged ? (sizes.heads + sizes.key_heads) * sizes.key_size : 0)),
        attended_(rows_of(result_, sizes.value_size)) {
    if (ports_.mask) read_mask(call.input(*ports_.mask));
  }

  void run() {
    if (sizes_.added * group_ <= block_rows) {
      share_out_keys();
    } else {
      share_out_queries();
    }
    for (const auto& [port, tensor] : {std::pair(ports_.attended, &result_),
                                       {ports_.present_keys, &present_keys_},
                                       {ports_.present_values, &present_values_}}) {
      if (port) call_.set_output(*port, std::move(*tensor));
    }
  }

 private:
  // Some queries of one head of keys, by token and then by their place in the group. Heads count on through
  // the samples.
  struct Block {
    int64_t head, first_row, rows;
  };
  struct Query {
    int64_t sample, head, token;
  };
  using Range = std::pair<int64_t, int64_t>;

  Tensor present(std::optional<size_t> past, int64_t size) const {
    if (past && is_paged(call_.input(*past)))
      return extended(call_.input(*past), sizes_.length, ends_, sizes_.added);
    return {DType::float32, sizes_.cache_shape(size)};
  }

  void read_mask(const Tensor& mask) {
    mask_ = mask.data<float>();
    mask_strides_ =
        broadcast_strides(mask.shape(), {sizes_.batch, sizes_.heads, sizes_.added, sizes_.length});
    shown_ends_.resize(mask.count() / sizes_.length);
    parallel_for(std::ssize(shown_ends_), traffic_ns(2.0 * static_cast<double>(sizes_.length)),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t row = begin; row < end; ++row)
                     shown_ends_[row] =
                         end_of_shown(mask_ + row * sizes_.length, sizes_.length, attention::hidden_below);
                 });
  }

  int64_t head_count() const { return sizes_.batch * sizes_.key_heads; }
  int64_t segment_count() const { return divide_up(sizes_.length, segment_tokens); }

  double segment_ns(int64_t rows) const {
    const auto floats =
        static_cast<double>(std::min(segment_tokens, sizes_.length) * (sizes_.key_size + sizes_.value_size));
    return memory_ns(4 * floats) +
           arithmetic_ns(2 * static_cast<double>(rows) * floats, efficiency::interleaved);
  }

  // A few new tokens are too few to go round, so threads take segments of the cache.
  void share_out_keys() const {
    const int64_t rows = sizes_.added * group_, segments = segment_count();
    const Partials parts(head_count() * segments * rows, sizes_.value_size);
    parallel_for(head_count() * segments, segment_ns(rows), [&](int64_t begin, int64_t end) {
      const Scratch asking(rows * sizes_.key_size);
      for (int64_t item = begin; item < end; ++item) {
        const Block block{item / segments, 0, rows};
        append(block.head, item % segments);
        if (item == begin || item % segments == 0) gather_queries(asking.data(), block);
        if (attend(parts, item * rows, asking.data(), block, item % segments)) continue;
        for (int64_t row = 0; row < rows; ++row) parts.clear(item * rows + row);
      }
    });
    parallel_for(head_count(), static_cast<double>(20 * rows * segments), [&](int64_t begin, int64_t end) {
      const Partials whole(1, sizes_.value_size);
      for (int64_t head = begin; head < end; ++head) {
        for (int64_t row = 0; row < rows; ++row) {
          whole.clear(0);
          for (int64_t item = head * segments; item < (head + 1) * segments; ++item)
            whole.merge(0, parts, item * rows + row);
          store(query_at({head, 0, rows}, row), whole, 0);
        }
      }
    });
  }

  void share_out_queries() const {
    const int64_t rows = sizes_.added * group_, blocks = divide_up(rows, block_rows),
                  segments = segment_count();
    parallel_for(head_count() * segments, segment_ns(0), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) append(item / segments, item % segments);
    });
    parallel_for(head_count() * blocks, static_cast<double>(segments) * segment_ns(block_rows) / 2,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t item = begin; item < end; ++item) {
                     const int64_t first = item % blocks * block_rows;
                     attend_to_all({item / blocks, first, std::min(block_rows, rows - first)});
                   }
                 });
  }

  void attend_to_all(const Block& block) const {
    const Scratch asking(block.rows * sizes_.key_size);
    const Partials whole(block.rows, sizes_.value_size), part(block.rows, sizes_.value_size);
    gather_queries(asking.data(), block);
    for (int64_t row = 0; row < block.rows; ++row) whole.clear(row);
    for (int64_t segment = 0; segment < segment_count(); ++segment) {
      if (!attend(part, 0, asking.data(), block, segment)) continue;
      for (int64_t row = 0; row < block.rows; ++row) whole.merge(row, part, row);
    }
    for (int64_t row = 0; row < block.rows; ++row) store(query_at(block, row), whole, row);
  }

  Query query_at(const Block& block, int64_t row) const {
    row += block.first_row;
    return {block.head / sizes_.key_heads, block.head % sizes_.key_heads * group_ + row % group_,
            row / group_};
  }

  Rotation rotation_at(int64_t sample, int64_t token) const {
    if (!ports_.cosines || !ports_.sines) return {};
    const Tensor& table = call_.input(*ports_.cosines);
    const float *cosines = table.data<float>(), *sines = call_.input(*ports_.sines).data<float>();
    if (!ports_.positions) {
      const int64_t at = (sample % table.shape()[0] * sizes_.added + token) * sizes_.key_size;
      return {.cosines = cosines + at,
              .sines = sines + at,
              .pairs = sizes_.key_size / 2,
              .is_interleaved = false,
              .second_offset = sizes_.key_size / 2};
    }
    const int64_t at =
        call_.input(*ports_.positions).data<int64_t>()[sample * sizes_.added + token] * settings_.pairs;
    return {cosines + at, sines + at, settings_.pairs, settings_.is_interleaved};
  }

  void gather_queries(float* to, const Block& block) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      const auto [sample, head, token] = query_at(block, row);
      rotate_features(to + row * sizes_.key_size, queries_.row(sample, head, token), sizes_.key_size,
                      rotation_at(sample, token));
    }
  }

  // Fills one segment of the present keys and values.
  void append(int64_t head, int64_t segment) const {
    const int64_t sample = head / sizes_.key_heads, end = ends_[sample], start = end - sizes_.added;
    const Range tokens{segment * segment_tokens, std::min((segment + 1) * segment_tokens, sizes_.length)};
    copy_past(present_keys_, ports_.past_keys, head, tokens);
    copy_past(present_values_, ports_.past_values, head, tokens);
    const Scratch key(sizes_.key_size);
    for (int64_t at = std::max(tokens.first, start); at < std::min(tokens.second, end); ++at) {
      rotate_features(key.data(), keys_.row(sample, head % sizes_.key_heads, at - start), sizes_.key_size,
                      rotation_at(sample, at - start));
      const Matrix<float> place = key_pages_.from_token(head, at);
      for (int64_t feature = 0; feature < sizes_.key_size; ++feature) place(0, feature) = key.data()[feature];
      std::copy_n(values_.row(sample, head % sizes_.key_heads, at - start), sizes_.value_size,
                  value_pages_.from_token(head, at).data);
    }
  }

  // A row-major cache is a new tensor, which also needs what comes before and after the new tokens.
  void copy_past(const Tensor& present, std::optional<size_t> past, int64_t head, Range tokens) const {
    if (!present.layout().is_default()) return;
    const auto [first, last] = tokens;
    const int64_t size = present.shape()[3], end = ends_[head / sizes_.key_heads];
    float* to = present.data<float>() + head * sizes_.length * size;
    if (const int64_t count = std::min(last, end - sizes_.added) - first; past && count > 0)
      std::copy_n(call_.input(*past).data<float>() + (head * sizes_.held + first) * size, count * size,
                  to + first * size);
    std::fill(to + std::clamp(end, first, last) * size, to + last * size, 0.F);
  }

  int64_t mask_offset(const Query& at) const {
    return at.sample * mask_strides_[0] + at.head * mask_strides_[1] + at.token * mask_strides_[2];
  }

  Range keys_for(const Query& at) const {
    const int64_t count = ends_[at.sample];
    auto [begin, end] = settings_.window.keys_around(count - sizes_.added + at.token, count);
    // A query whose mask hides every key may still weigh them all, since a mask can be finite.
    if (const int64_t shown = mask_ == nullptr ? end : shown_ends_[mask_offset(at) / sizes_.length];
        shown > begin)
      end = std::min(end, shown);
    return {begin, end};
  }

  // Writes a block's sums over one segment to rows of `parts`. Returns false if it sees no key there.
  bool attend(const Partials& parts, int64_t first_part, float* asking, const Block& block,
              int64_t segment) const {
    std::array<Range, block_rows> seen;
    const int64_t start = segment * segment_tokens;
    int64_t first = start + segment_tokens, end = start;
    for (int64_t row = 0; row < block.rows; ++row) {
      const Range all = keys_for(query_at(block, row));
      seen[row] = {std::max(all.first, start), std::min(all.second, start + segment_tokens)};
      if (seen[row].first >= seen[row].second) continue;
      first = std::min(first, seen[row].first / page_tokens * page_tokens);
      end = std::max(end, seen[row].second);
    }
    if (first >= end) return false;

    // Rows a power of two apart would crowd the same sets of the first-level cache.
    constexpr int64_t stride = segment_tokens + 16;
    const Scratch scores(block.rows * stride);
    key_pages_.score({scores.data(), stride}, {asking, sizes_.key_size}, block.rows, block.head, first, end,
                     value_pages_.page(block.head, first));
    for (int64_t row = 0; row < block.rows; ++row) {
      const int64_t from = std::clamp(seen[row].first, first, end),
                    to = std::clamp(seen[row].second, from, end);
      float* line = scores.data() + row * stride;
      std::fill_n(line, from - first, 0.F);
      std::fill_n(line + (to - first), end - to, 0.F);
      const float* mask = mask_ == nullptr ? nullptr : mask_ + mask_offset(query_at(block, row)) + from;
      parts.set_sums(first_part + row, weigh_scores(line + (from - first), to - from, scoring_, mask));
    }
    value_pages_.sum(parts.from_row(first_part), {scores.data(), stride}, block.rows, block.head, first, end,
                     key_pages_.page(block.head, start + segment_tokens));
    return true;
  }

  void store(const Query& at, const Partials& whole, int64_t row) const {
    float* to = attended_.row(at.sample, at.head, at.token);
    const float total = whole.sums(row).total;
    if (!settings_.undefined_rows.is_zero(total))
      return normalize_attended(to, whole.from_row(row).data, total, sizes_.value_size);
    std::fill_n(to, sizes_.value_size, 0.F);
    if (total == 0) return;
    // Weights that were NaN count as zeros, which still lets a NaN among the values through.
    const auto [begin, end] = keys_for(at);
    for (int64_t token = begin; token < end; ++token) {
      const float* value =
          value_pages_.from_token(at.sample * sizes_.key_heads + at.head / group_, token).data;
      for (int64_t feature = 0; feature < sizes_.value_size; ++feature) {
        if (!std::isfinite(value[feature])) to[feature] = std::numeric_limits<float>::quiet_NaN();
      }
    }
  }

  const Settings& settings_;
  const Ports& ports_;
  const Sizes& sizes_;
  const Call& call_;
  /// For each sample, the tokens that its cache holds afterwards.
  Integers ends_;
  int64_t group_;
  Scoring scoring_;
  Tensor result_, present_keys_, present_values_;
  CachePages key_pages_, value_pages_;
  TokenRows queries_, keys_, values_, attended_;
  const float* mask_ = nullptr;
  Strides mask_strides_;
  /// For each row of the mask, one past the last key that it shows.
  Integers shown_ends_;
};

// For what the kernel leaves out, and to word the errors. It supplies its outputs, so it cannot just decline.
void run_members(const Settings& settings, const Call& call) {
  const Graph& body = *call.node().body;
  std::vector<Tensor> inputs;
  for (ValueId id : body.inputs())
    inputs.push_back(convert(call.input(inputs.size()), {body.value(id).facts.dtype, {}}));
  for (size_t port = 0; const Tensor& output : evaluate(body, inputs, call.run_context())) {
    const Layout layout = port == settings.ports.attended ? settings.layouts[3] : Layout();
    call.set_output(port++, convert(output, {DType::float32, layout}));
  }
}

void launch(const Settings& settings, const std::optional<Sizes>& sizes, const Call& call) {
  if (!sizes) return run_members(settings, call);
  const Ports& ports = settings.ports;
  Integers ends = ports.ends ? call.integers(*ports.ends) : Integers(sizes->batch, sizes->length);
  const auto fits = [&](int64_t end) {
    return end >= sizes->added && end - sizes->added <= sizes->held && end <= sizes->length;
  };
  const auto has_angles = [&](int64_t position) {
    return position >= 0 && position < call.input(ports.cosines.value()).shape()[0];
  };
  if (!std::ranges::all_of(ends, fits) ||
      (ports.positions && !std::ranges::all_of(call.input(*ports.positions).values<int64_t>(), has_angles)))
    return run_members(settings, call);
  Firing(settings, *sizes, call, std::move(ends)).run();
}

// The layouts in which the Transposes around the node are views.
std::vector<std::array<Layout, 4>> layout_choices(size_t rank) {
  if (rank != 4) return {{}};
  const Layout plain, by_token({0, 2, 1, 3});
  std::vector<std::array<Layout, 4>> choices;
  for (const Layout& turned : {plain, by_token}) {
    for (const Layout& value : {plain, by_token}) {
      for (const Layout& result : {plain, by_token}) choices.push_back({turned, turned, value, result});
    }
  }
  return choices;
}

void offer_cached_attention(Query& query) {
  const Site& site = query.site;
  if (!query.require_float32()) return;
  Settings settings(site.attributes());
  // It counts a page of keys, and so stays below the members, which would take longer at any size.
  const double nanoseconds =
      arithmetic_ns(4 * site.input(queries).nominal_count() * page_tokens, efficiency::interleaved);
  for (const auto& layouts : layout_choices(site.rank(queries))) {
    settings.layouts = layouts;
    const auto bind = [settings = std::make_shared<const Settings>(settings)](const Site& real) -> Launch {
      return [settings, sizes = regular_sizes(real, settings->ports)](const Call& call) {
        launch(*settings, sizes, call);
      };
    };
    Candidate candidate = query.in_float32(nanoseconds, binds_with(bind));
    candidate.storage = Storage::supplied;
    for (size_t port : {queries, keys, values}) candidate.inputs[port].layout = layouts[port];
    if (settings.ports.attended) candidate.outputs[*settings.ports.attended].layout = layouts[3];
    query.offer(std::move(candidate));
  }
}

const KernelRegistration registration{
    {.name = "attention.cached", .ops = {op}, .target = Target::cpu, .offer = offer_cached_attention}};

}  // namespace
}  // namespace actorflow::cached_attention
