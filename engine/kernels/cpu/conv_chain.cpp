// Expand, depthwise and project convolutions, a line at a time, so that the wide images between them never
// exist.
#include <algorithm>

#include "engine/kernels/cpu/conv_depthwise.hpp"
#include "engine/kernels/cpu/packed_product.hpp"
#include "engine/kernels/scratch.hpp"
#include "engine/ops/inference.hpp"
#include "engine/threads/loop_meter.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

// One convolution of the chain, with its ports numbered as the chain's.
struct Link {
  Link(const Graph& chain, const Site& member)
      : conv(member), epilogue(member), fits(epilogue.fits(member, conv.out_pixels() * conv.filters)) {
    const auto inputs = chain.inputs();
    const auto outer = [&](size_t port) {
      const size_t found = std::ranges::find(inputs, member.node().inputs[port]) - inputs.begin();
      has_ports &= found < inputs.size();
      return found;
    };
    weights_port = outer(1);
    for (auto* port : {&epilogue.bias_port, &epilogue.residual_port}) {
      if (*port) *port = outer(**port);
    }
  }

  bool is_depthwise() const { return conv.groups > 1; }

  /// A pointwise convolution of one line, which starts at `pixel` of the result.
  void multiply_line(const Call& call, float* to, const float* from, int64_t pixel) const {
    const int64_t width = panel_width(conv.filters);
    for (int64_t column = 0; column < conv.filters; column += width) {
      multiply_panel({.a = {from, conv.channels},
                      .rows = conv.width,
                      .run_length = conv.channels,
                      .b = call.input(weights_port).data<float>() + column * conv.channels,
                      .b_stride = width,
                      .columns = std::min(width, conv.filters - column),
                      .c = {to + column, conv.filters},
                      .finish = epilogue.finish(call, conv.filters).at(pixel, column)});
    }
    epilogue.activate({to, conv.filters}, conv.width, conv.filters);
  }

  ImageConvolution conv;
  Epilogue epilogue;
  size_t weights_port = 0;
  bool fits;
  /// False where a one-element constant has moved inside the chain.
  bool has_ports = true;
};

std::vector<Link> links_of(const Graph& chain, const Site& site) {
  // Only the sizes: a constant of a float16 chain has been widened by now, and the image has not.
  std::vector<Facts> sizes;
  std::vector<const Facts*> inputs;
  sizes.reserve(site.input_count());
  for (ValueId input : chain.inputs())
    inputs.push_back(&sizes.emplace_back(chain.value(input).facts.dtype, site.input(inputs.size()).dims));
  const std::vector<Facts> facts = infer(chain, inputs);
  std::vector<Link> links;
  for (NodeId id : chain.order()) {
    const Node& node = chain.node(id);
    if (node.op != "Conv") continue;
    Site member(node, input_facts(chain, node, facts));
    member.outputs = {facts[node.outputs[0]]};
    links.emplace_back(chain, member);
  }
  return links;
}

class Chain {
 public:
  explicit Chain(const std::vector<Link>& links)
      : middle_(*std::ranges::find_if(links, &Link::is_depthwise)),
        sliding_(middle_.conv.window,
                 {middle_.conv.batch, middle_.conv.channels, middle_.conv.height, middle_.conv.width}) {
    if (!links.front().is_depthwise()) expand_ = links.front();
    if (!links.back().is_depthwise()) project_ = links.back();
  }

  void operator()(const Call& call) const {
    const auto meter = meter_if_alone();
    // Each band expands again the lines that it shares with its neighbour, so there are no more bands than
    // threads.
    const int64_t lines = sliding_.lines(), bands = std::min<int64_t>(parallel_width(), lines);
    parallel_for(
        bands, 4 * sliding_.line_ns() * static_cast<double>(lines) / static_cast<double>(bands),
        [&](int64_t begin, int64_t end) { run_band(call, begin * lines / bands, end * lines / bands); });
  }

 private:
  void run_band(const Call& call, int64_t first_line, int64_t end_line) const {
    const ImageConvolution& conv = middle_.conv;
    const int64_t ring_lines = conv.window.kernel[0], line_floats = conv.width * conv.channels;
    const Scratch ring(expand_ ? ring_lines * line_floats : 0),
        narrow(project_ ? conv.out_width * conv.channels : 0);
    float *input = call.input(0).data<float>(), *output = call.output().data<float>();
    int64_t expanded = 0;  // Input lines are numbered over all images.
    for (int64_t index = first_line; index < end_line; ++index) {
      WindowLine line = sliding_.line(index, input, output);
      if (expand_) {
        const int64_t top = (line.input - input) / line_floats;
        for (expanded = std::max(expanded, top); expanded < top + line.lines; ++expanded) {
          expand_->multiply_line(call, ring.data() + expanded % ring_lines * line_floats,
                                 input + expanded * conv.width * expand_->conv.channels, 0);
        }
        line.input = ring.data() + top % ring_lines * line_floats;
        line.lines_before_wrap = ring_lines - top % ring_lines;
        line.ring_lines = ring_lines;
      }
      if (project_) line.output = narrow.data();
      const int64_t pixel = index * conv.out_width;
      convolve_depthwise_line(sliding_, index, line, call.input(middle_.weights_port).data<float>(),
                              middle_.epilogue.finish(call, conv.channels), middle_.epilogue);
      if (project_)
        project_->multiply_line(call, output + pixel * project_->conv.filters, narrow.data(), pixel);
    }
  }

  std::optional<Link> expand_, project_;
  Link middle_;
  Sliding sliding_;
};

// It keeps the body as it is here, with one node for each convolution and its epilogue.
Bind prepare(const Site& nominal) {
  return [chain = nominal.node().body](const Site& site) -> Launch {
    const auto links = links_of(*chain, site);
    return std::ranges::all_of(links, &Link::fits) && product(site.dims(0)) != 0 ? Chain(links) : Launch();
  };
}

void offer_chain(Query& query) {
  if (!query.require_float32()) return;
  const auto links = links_of(*query.site.node().body, query.site);
  const ImageConvolution& middle = std::ranges::find_if(links, &Link::is_depthwise)->conv;
  if (!require_depthwise(query, middle) ||
      !query.require(is_unrolled(middle.window), "it has no code for this window") ||
      !query.require(middle.channels >= vector_lanes(), "it has less than a vector of channels") ||
      !query.require(std::ranges::all_of(links, &Link::has_ports), "a weight has only one element")) {
    return;
  }
  double time = 0;
  for (const Link& link : links) {
    const ImageConvolution& conv = link.conv;
    const auto results = static_cast<double>(conv.out_pixels() * round_up(conv.filters, vector_lanes()));
    time +=
        results *
        (arithmetic_ns(2.0 * static_cast<double>(link.is_depthwise() ? conv.taps() : conv.channels), 0.85) +
         link.epilogue.element_ns());
  }
  Candidate candidate = query.in_float32(time + traffic_ns(port_bytes(query.site)) / 2, prepare);
  candidate.inputs[0].layout = candidate.outputs[0].layout = Layout::nhwc();
  for (const Link& link : links) {
    candidate.inputs[link.weights_port].layout =
        link.is_depthwise()
            ? Layout({2, 3, 1, 0})
            : Layout({0, 2, 3, 1}, {{0, static_cast<int16_t>(panel_width(link.conv.filters))}});
    if (link.epilogue.residual_port) candidate.inputs[*link.epilogue.residual_port].layout = Layout::nhwc();
  }
  query.offer(std::move(candidate));
}

const KernelRegistration registration{
    {.name = "conv.chain", .ops = {"ConvChain"}, .target = Target::cpu, .offer = offer_chain}};

}  // namespace
}  // namespace actorflow
