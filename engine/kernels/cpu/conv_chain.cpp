// Expand, depthwise and project convolutions, a line at a time, so that the wide images between them never
// exist.
#include <algorithm>

#include "engine/kernels/cpu/byte_depthwise.hpp"
#include "engine/kernels/cpu/conv_depthwise.hpp"
#include "engine/kernels/cpu/line_ring.hpp"
#include "engine/kernels/cpu/packed_weights.hpp"
#include "engine/kernels/efficiency.hpp"
#include "engine/kernels/storage.hpp"
#include "engine/ops/inference.hpp"
#include "engine/ops/quantized_matmul.hpp"

namespace actorflow {
namespace {

// The convolutions of a chain, at the sizes of a site.
class Members {
 public:
  Members(const Graph& chain, const Site& site) : chain_(chain) {
    // Only the sizes: a constant of a float16 chain has been widened by now, and the image has not.
    std::vector<Facts> sizes;
    std::vector<const Facts*> inputs;
    sizes.reserve(site.input_count());
    for (ValueId input : chain.inputs())
      inputs.push_back(&sizes.emplace_back(chain.value(input).facts.dtype, site.input(inputs.size()).dims));
    facts_ = infer(chain, inputs);
    for (NodeId id : chain.order()) {
      if (id == chain.input_node() || id == chain.output_node()) continue;
      const Node& node = chain.node(id);
      sites.emplace_back(node, input_facts(chain, node, facts_)).outputs = {facts_[node.outputs[0]]};
    }
  }
  Members(const Members&) = delete;

  /// The chain's port for one of a member's. It is past the last where a one-element constant has moved
  /// inside.
  size_t outer_port(const Site& member, size_t port) const {
    return std::ranges::find(chain_.inputs(), member.node().inputs[port]) - chain_.inputs().begin();
  }

  /// How the model quantises a member's result, if it does.
  Quantization rounding(const Site& member) const {
    return chain_.value(member.node().outputs[0]).facts.rounded_to.value_or(Form()).quantization;
  }

  std::vector<Site> sites;

 private:
  const Graph& chain_;
  std::vector<Facts> facts_;
};

bool is_depthwise(const Site& member) { return member.attributes().integer("group", 1) > 1; }

// One convolution of the chain, with its ports numbered as the chain's.
struct Link {
  Link(const Members& members, const Site& member, Arithmetic arithmetic, size_t port_count)
      : weights(member, arithmetic, member.dims(1)[0].size(),
                is_depthwise(member) ? member.dims(1)[0].size() : panel_width(member.dims(1)[0].size())),
        channels(member.dims(1)[1].size()),
        rounding(members.rounding(member)) {
    weights.renumber_ports([&](size_t port) {
      has_ports &= members.outer_port(member, port) < port_count;
      return members.outer_port(member, port);
    });
  }

  PackedWeights weights;
  int64_t channels;
  Quantization rounding;
  bool has_ports = true;
};

// A pointwise link during one firing. Its tiles are lines of pixels.
class Pointwise {
 public:
  Pointwise(const Link& link, const Call& call, const StoredTile& result, const StoredTile& input,
            int64_t pixels)
      : product_(link.weights, call, result, input.quantization),
        residual_(product_.finish.residual),
        epilogue_(link.weights.epilogue) {
    product_.rows = pixels;
    product_.run_length = link.channels / word_depth(product_.arithmetic);
  }

  /// `line` says which line of the residual it is.
  void multiply(void* to, const void* from, int64_t line) {
    product_.a = {static_cast<const float*>(from), product_.run_length * row_words(product_.arithmetic)};
    product_.c.data = static_cast<std::byte*>(to);
    product_.finish.residual = residual_.at(line * product_.rows, 0);
    multiply_here(product_, epilogue_);
  }

 private:
  FiringMatmul product_;
  StoredTile residual_;
  const Epilogue& epilogue_;
};

struct Links {
  std::optional<Link> expand, middle, project;

  std::optional<Link>& place_for(const Site& member) {
    return is_depthwise(member) ? middle : middle ? project : expand;
  }
};

// One thread's part in one firing.
class Band {
 public:
  Band(const Links& links, const ImageConvolution& conv, const Sliding& sliding, const Call& call)
      : middle_(links.middle.value()),
        conv_(conv),
        sliding_(sliding),
        call_(call),
        images_(call.input(0), call.input(0).shape()[1]),
        results_(call.output(), call.output().shape()[1]),
        ring_(sliding, links.expand || !images_.is_float32()),
        line_(sliding.out_line_elements()),
        expanded_(links.expand ? tile_for(*links.expand, middle_, nullptr) : images_),
        filtered_(links.project ? tile_for(middle_, *links.project, line_.data()) : results_) {
    if (links.expand) expand_.emplace(*links.expand, call, expanded_, images_, conv.width);
    if (middle_.weights.arithmetic == Arithmetic::int8)
      bytes_.emplace(conv, middle_.weights, call, filtered_, expanded_.quantization);
    if (links.project) project_.emplace(*links.project, call, results_, filtered_, conv.out_width);
  }

  void convolve(int64_t index) {
    const StoredTile result = results_.at(index * conv_.out_width, 0),
                     &filtered = project_ ? filtered_ : result;
    WindowLine line = sliding_.line(index, nullptr);
    if (expand_)
      ring_.supply(line, index,
                   [&](float* to, int64_t number) { expand_->multiply(to, image_line(number), 0); });
    if (bytes_) {
      bytes_->convolve(index, filtered.data,
                       [&](int64_t number) { return expand_ ? ring_.slot(number) : image_line(number); });
    } else {
      if (!expand_) ring_.supply(line, index, call_.input(0));
      const PackedWeights& weights = middle_.weights;
      convolve_depthwise_line(sliding_, index, line, filtered, call_.input(weights.port).data<float>(),
                              weights.epilogue.finish(call_, conv_.channels), weights.epilogue);
    }
    if (project_) project_->multiply(result.data, filtered.data, index);
  }

 private:
  // A line between two links: rounded as the model says, and in the type that the second multiplies.
  StoredTile tile_for(const Link& from, const Link& to, float* memory) const {
    return {memory, conv_.channels,
            Form{.dtype = row_dtype(to.weights.arithmetic), .quantization = from.rounding}};
  }

  const void* image_line(int64_t number) const { return images_.at(number * conv_.width, 0).data; }

  const Link& middle_;
  const ImageConvolution& conv_;
  const Sliding& sliding_;
  const Call& call_;
  StoredTile images_, results_;
  LineRing ring_;
  Scratch line_;
  StoredTile expanded_, filtered_;
  // These hold scratch memory, so they are made in this order.
  std::optional<Pointwise> expand_;
  std::optional<ByteDepthwise> bytes_;
  std::optional<Pointwise> project_;
};

Launch launch_of(std::shared_ptr<const Links> links, const ImageConvolution& conv) {
  return [links = std::move(links), conv,
          sliding =
              Sliding(conv.window, {conv.batch, conv.channels, conv.height, conv.width})](const Call& call) {
    for_each_band(sliding.lines(), 4 * sliding.line_ns(), [&](int64_t begin, int64_t end) {
      Band band(*links, conv, sliding, call);
      for (int64_t index = begin; index < end; ++index) band.convolve(index);
    });
  };
}

// It keeps the body as it is here, with one node for each convolution and its epilogue.
Bind prepare(Links links, const Site& nominal) {
  for (std::optional<Link>* link : {&links.expand, &links.middle, &links.project}) {
    if (*link) (*link)->weights.prepare(nominal);
  }
  return [links = std::make_shared<const Links>(std::move(links)),
          chain = nominal.node().body](const Site& site) -> Launch {
    const Members members(*chain, site);
    const auto fits = [](const Site& member) {
      const ImageConvolution conv(member);
      return Epilogue(member).fits(member, conv.out_pixels() * conv.filters);
    };
    if (product(site.dims(0)) == 0 || !std::ranges::all_of(members.sites, fits)) return {};
    return launch_of(links, ImageConvolution(*std::ranges::find_if(members.sites, is_depthwise)));
  };
}

// The fastest that a member can use. Its input may lie inside the chain, where any type is free.
Arithmetic arithmetic_of(const Query& query, const Members& members, const Site& member, bool is_first) {
  const size_t port = members.outer_port(member, 1);
  if (port == query.site.input_count()) return Arithmetic::float32;
  const Arithmetic arithmetic = arithmetics_for(query, port).front();
  if (arithmetic == Arithmetic::int8) return arithmetic;
  const bool is_quantized = !is_first && members.rounding(*(&member - 1));
  return is_depthwise(member) || is_quantized || member.dims(1)[1].size() % word_depth(arithmetic) != 0
             ? Arithmetic::float32
             : arithmetic;
}

Form weights_form(const Site& member, const PackedWeights& weights) {
  if (!is_depthwise(member)) return panel_form(weights.arithmetic, {0, 2, 3, 1}, weights.width);
  return weights.arithmetic == Arithmetic::int8 ? ByteDepthwise::weights_form(4)
                                                : Form{.layout = Layout({2, 3, 1, 0})};
}

void offer_chain(Query& query) {
  if (!query.require_float32()) return;
  const Site& site = query.site;
  const Members members(*site.node().body, site);
  const ImageConvolution middle(*std::ranges::find_if(members.sites, is_depthwise));
  if (!require_depthwise(query, middle) ||
      !query.require(is_unrolled(middle.window), "it has no code for this window") ||
      !query.require(middle.channels >= vector_lanes(), "it has less than a vector of channels")) {
    return;
  }
  if (!query.require(
          !matmul_ports::weight_zero_points.find(*std::ranges::find_if(members.sites, is_depthwise)),
          "its depthwise weights have zero points"))
    return;
  Links links;
  Candidate candidate = query.in_float32(traffic_ns(port_bytes(site)) / 2, {});
  candidate.inputs[0].layout = candidate.outputs[0].layout = Layout::nhwc();
  Quantization given = site.input(0).rounded_to.value_or(Form()).quantization;
  for (const Site& member : members.sites) {
    const Arithmetic arithmetic = arithmetic_of(query, members, member, &member == members.sites.data());
    const Link& link = links.place_for(member).emplace(members, member, arithmetic, site.input_count());
    if (!query.require(link.has_ports, "a weight has only one element") ||
        !query.require(arithmetic != Arithmetic::int8 ||
                           (given && (is_depthwise(member) || link.channels % word_depth(arithmetic) == 0)),
                       "its bytes are not whole words"))
      return;
    given = link.rounding;
    const ImageConvolution conv(member);
    const auto results = static_cast<double>(conv.out_pixels() * round_up(conv.filters, vector_lanes()));
    candidate.cost +=
        static_cast<Cost>(results * (arithmetic_ns(2.0 * static_cast<double>(conv.taps() * link.channels),
                                                   efficiency::streamed * speedup(arithmetic)) +
                                     link.weights.epilogue.element_ns()));
    candidate.inputs[link.weights.port] = weights_form(member, link.weights);
    if (const auto residual = link.weights.epilogue.residual_port)
      candidate.inputs[*residual].layout = Layout::nhwc();
  }
  candidate.prepare = std::bind_front(prepare, links);
  std::vector<size_t> any_storage;
  const Arithmetic first = (links.expand ? links.expand : links.middle).value().weights.arithmetic;
  if (links.expand || first == Arithmetic::int8) {
    candidate.inputs[0] = candidate.inputs[0].stored_as(row_storage(first, site.input(0)));
  } else {
    any_storage.push_back(0);
  }
  if (const auto residual = links.project ? links.project->weights.epilogue.residual_port : std::nullopt;
      residual > 0U)
    any_storage.push_back(*residual);
  offer_in_each_storage(query, candidate, any_storage);
}

const KernelRegistration registration{
    {.name = "conv.chain", .ops = {"ConvChain"}, .target = Target::cpu, .offer = offer_chain}};

}  // namespace
}  // namespace actorflow
