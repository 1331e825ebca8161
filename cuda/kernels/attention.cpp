// Fused attention in half precision. In float32 its members run on their own.
#include "cuda/offers.hpp"
#include "device_sources.hpp"
#include "engine/check.hpp"

namespace actorflow::cuda {
namespace {

constexpr int64_t warps = 4, resident_blocks = 3, max_depth = 128;

// The keys arrive transposed.
enum Port : uint8_t { queries, keys, values, mask };

Launch bind_attention(const Ports& ports, const Site& site) {
  const Attributes& attributes = site.attributes();
  const bool is_masked = attributes.flag("masked");
  Shape result = site.output().nominal_shape();
  result.insert(result.begin(), 4 - result.size(), 1);
  const int64_t depth = site.dims(queries).back().size(), key_count = site.dims(keys).back().size();
  // The mask may broadcast the scores, which the fusion bet against.
  if (key_count == 0 || site.dims(values)[site.rank(values) - 2] != key_count) return {};

  const auto strides_of = [&](const Form& form, const Facts& facts) {
    return broadcast_operand(form, facts.nominal_shape(), result).strides;
  };
  std::vector<Strides> strides;
  for (size_t port : {queries, keys, values})
    strides.push_back(strides_of(ports.inputs[port], site.input(port)));
  strides[keys][2] = strides[keys][3];
  strides.push_back(is_masked ? strides_of(ports.inputs[mask], site.input(mask)) : Strides(4));
  strides.push_back(strides_of(ports.outputs[0], site.output()));

  const DType dtype = ports.outputs[0].dtype;
  // The tiles must fit in 48 KiB of shared memory.
  const int64_t tile = std::max(depth, result[3]) > 64 ? 32 : key_count > 64 ? 128 : 64;
  const DeviceKernel kernel(
      fmt::format("using Element = {};\nusing Mask = {};\nconstexpr int depth = {}, value_depth = {}, tile = "
                  "{}, warps = {}, resident_blocks = {};\n"
                  "constexpr bool is_masked = {}, has_mask_packs = {}, zeroes_nan = {};\n{}",
                  type_name(dtype), type_name(is_masked ? ports.inputs[mask].dtype : dtype), depth, result[3],
                  tile, warps, resident_blocks, is_masked, strides[mask][3] == 1 && key_count % 8 == 0,
                  attributes.flag("zeroes_nan"), sources::attention));
  return [=, scale = attributes.real("scale")](const Call& call) {
    std::vector<Word> words;
    for (size_t port = 0; port < strides.size(); ++port) {
      const Tensor& tensor = port > mask || (port == mask && !is_masked) ? call.output() : call.input(port);
      words.insert(words.end(),
                   {word_of(tensor.bytes()), strides[port][0], strides[port][1], strides[port][2]});
    }
    words.insert(words.end(), {result[1], result[2], key_count, strides[mask][3], word_of(scale)});
    kernel.launch(Queue::of(call), result[0] * result[1] * divide_up(result[2], 16 * warps), 32 * warps,
                  words);
  };
}

bool suits_tensor_cores(Dim depth) {
  return depth.is_fixed() && depth.size() > 0 && depth.size() <= max_depth && depth.size() % 8 == 0;
}

void offer_attention(Query& query) {
  const Site& site = query.site;
  Ports ports(query);
  const DType dtype = ports.outputs[0].dtype;
  const size_t rank = site.rank(queries);
  if (!query.require(dtypes::halves.contains(dtype) && ports.inputs[queries].dtype == dtype &&
                         ports.inputs[keys].dtype == dtype && ports.inputs[values].dtype == dtype,
                     "it takes fp16 or bf16") ||
      !query.require(site.output().has_rank(rank), "its mask adds axes") ||
      !query.require(
          suits_tensor_cores(site.dims(queries).back()) && suits_tensor_cores(site.dims(values).back()),
          "its heads are not a multiple of 8 wide, up to 128")) {
    return;
  }
  // Heads lie one after another, as a cache keeps them, or side by side, as a projection leaves them.
  const Layout plain, interleaved = rank == 4 ? Layout({0, 2, 1, 3}) : Layout({1, 0, 2});
  const Layout plain_keys = rank == 4 ? Layout({0, 1, 3, 2}) : Layout({0, 2, 1}),
               interleaved_keys = rank == 4 ? Layout({0, 3, 1, 2}) : Layout({2, 0, 1});
  const double operations =
      4 * site.output().nominal_count() * static_cast<double>(site.dims(keys).back().size());
  for (unsigned choice = 0; choice < 16; ++choice) {
    ports.inputs[queries].layout = (choice & 1U) != 0 ? interleaved : plain;
    ports.inputs[keys].layout = (choice & 2U) != 0 ? interleaved_keys : plain_keys;
    ports.inputs[values].layout = (choice & 4U) != 0 ? interleaved : plain;
    ports.outputs[0].layout = (choice & 8U) != 0 ? interleaved : plain;
    offer(query, ports, bind_attention, operations);
  }
}

const KernelRegistration registration{gpu_kernel("cuda.attention", {"FusedAttention"}, offer_attention)};

}  // namespace
}  // namespace actorflow::cuda
