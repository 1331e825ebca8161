#include "engine/dump/dump.hpp"

#include <algorithm>

#include "engine/check.hpp"
#include "engine/dump/config.hpp"
#include "engine/dump/tables.hpp"
#include "engine/options/train_options.hpp"
#include "engine/place/placement.hpp"
#include "engine/tensor/gpu.hpp"

namespace actorflow {
namespace {

std::string default_net_name(const DumpedModel& model) {
  std::string stem = model.file.stem();
  if (stem.find_first_not_of('.') != std::string::npos && stem.find('\\') == std::string::npos) return stem;
  return model.plan->graph.name.empty() ? "Net" : file_label(model.plan->graph.name).substr(0, max_file_name);
}

DType coarsest_dtype(const Plan& plan) {
  DType dtype = DType::float64;
  for (NodeId id : plan.order) {
    for (const auto* forms : {&plan.kernel(id).inputs, &plan.kernel(id).outputs}) {
      for (const Form& form : *forms) dtype = coarser(dtype, form.dtype);
    }
  }
  return dtype;
}

bool is_quantized(const Graph& graph) {
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    if (graph.value(id).form.quantization) return true;
  }
  return std::ranges::any_of(graph.order(), [&](NodeId id) {
    const Node& node = graph.node(id);
    return is_quantized_operator(node.op) || (node.body && is_quantized(*node.body));
  });
}

// A lone process may have any `RANK_ID`.
std::shared_ptr<const Position> position_of(const Plan& plan, int rank) {
  if (!plan.placement) return nullptr;
  const ParallelLayout& layout = plan.options.training->layout;
  return std::make_shared<const Position>(layout.tensor, layout.data(),
                                          layout.coordinates(rank % layout.ranks), format_as(layout),
                                          layout.context);
}

std::string fingerprint_of(const Graph& graph) {
  size_t sum = 0;
  for (ValueId id = 0; id < graph.value_limit(); ++id) {
    if (!graph.value(id).is_constant() || graph.value(id).uses.empty()) continue;
    const Tensor tensor = on_host(graph.value(id).facts.value);
    sum = sum * 31 + std::hash<std::string_view>{}({reinterpret_cast<const char*>(tensor.bytes()),
                                                    static_cast<size_t>(tensor.byte_size())});
  }
  return fmt::format("{:016x}", sum);
}

}  // namespace

std::unique_ptr<Dump> Dump::start(DumpOptions options, DumpedModel model, uint64_t next_step) {
  if (!options.is_enabled) return nullptr;
  if (options.net_name.empty()) options.net_name = default_net_name(model);
  check_dump_options(options);
  const RankInfo rank = rank_info(options);
  if (!options.devices || options.devices->contains(rank.device))
    return std::make_unique<Dump>(std::move(options), std::move(model), rank, next_step);
  options.warn(
      fmt::format("support_device leaves out device {}, so rank {} dumps nothing", rank.device, rank.rank));
  return nullptr;
}

Dump::Dump(DumpOptions options, DumpedModel model, const RankInfo& rank, uint64_t next_step)
    : options_(std::move(options)),
      model_(std::move(model)),
      rank_(rank),
      selection_(model_.plan->graph, options_,
                 model_.plan->placement ? &model_.plan->placement->round.graph : nullptr),
      directory_(options_, model_, rank, next_step + options_.initial_iteration),
      budget_(options_.budget_bytes),
      next_iteration_(next_step + options_.initial_iteration),
      overflows_left_(options_.overflow_number == 0 ? INT64_MAX
                                                    : static_cast<int64_t>(options_.overflow_number)) {
  const Plan& plan = *model_.plan;
  const auto& disabled = plan.options.disabled_passes;
  blank_ = {.model = model_.file.empty() ? plan.graph.name : model_.file.string(),
            .net_name = options_.net_name,
            .target = std::string(format_as(plan.options.target)),
            .rank = rank.rank,
            .graph = model_.graph_id,
            .precision = coarsest_dtype(plan),
            .folds_scales = !disabled.contains("fold-scales") && !disabled.contains("simplify"),
            .position = position_of(plan, rank.rank),
            .model_file = model_.file.empty() ? model_.file : std::filesystem::absolute(model_.file),
            .outputs = plan.graph.output_names(),
            .is_quantized = is_quantized(plan.graph)};
  watches_.try_emplace(&plan, plan, options_, selection_, false);
  plan_constants();
  // An earlier dump stays as it is until a run begins, in case none ever does.
  if (!directory_.holds_earlier_dump()) directory_.open(options_, model_, rank);
}

// An earlier dump of the same weights into this directory has written some of them already.
void Dump::plan_constants() {
  const bool are_wanted = options_.constants && options_.trigger == DumpTrigger::always;
  const bool has_manifest = std::filesystem::exists(directory_.constants() / manifest_name);
  if (!are_wanted && !has_manifest) return;
  Manifest manifest = blank_;
  manifest.fingerprint = fingerprint_of(model_.plan->graph);
  if (Manifest earlier = has_manifest ? read_manifest(directory_.constants()) : Manifest{};
      has_manifest && earlier.fingerprint == manifest.fingerprint) {
    manifest.records = std::move(earlier.records);
  } else {
    check(options_.overwrite || !std::filesystem::exists(directory_.constants()),
          "'{}' holds the constants of another model or plan; dump somewhere else, or ask to overwrite it "
          "(--dump-overwrite)",
          directory_.constants().string());
    if (std::filesystem::exists(directory_.constants())) directory_.discard(directory_.constants());
  }
  if (!are_wanted) return;

  std::set<std::string> written;
  for (Record& record : manifest.records) {
    PortInfo port = *record.port;
    port.label = selection_.label(port.node);
    record.port = std::make_shared<const PortInfo>(std::move(port));
    if ((!record.file.empty() || !options_.saves_tensors()) &&
        (record.statistics || !options_.saves_statistics()))
      written.insert(record.port->tensor);
  }
  const Watch& watch = watches_.at(model_.plan.get());
  const Observer observer(watch, options_, nullptr);
  for (const Probe& probe : watch.constants) {
    if (!written.contains(probe.port->tensor)) constants_.second.push_back(observer.observe_constant(probe));
  }
  constants_.first = std::make_shared<Folder>(directory_.constants(), std::move(manifest), options_);
}

std::shared_ptr<Folder> Dump::begin_run(const RunContext& run_context) {
  directory_.open(options_, model_, rank_);
  const uint64_t iteration = run_context.step + options_.initial_iteration;
  // A training step that failed may be taken again, and the attempt to look at is the first.
  if (run_context.micro_batch == 0 && options_.iterations.contains(iteration) &&
      iteration >= next_iteration_ && overflows_left_ > 0) {
    next_iteration_ = iteration + 1;
    Manifest manifest = blank_;
    manifest.iteration = iteration;
    open_folder_ = std::make_shared<Folder>(directory_.iteration(iteration), std::move(manifest), options_,
                                            run_context.micro_batches);
  }
  return run_context.ends_step() ? std::exchange(open_folder_, nullptr) : open_folder_;
}

Observer Dump::observer(const Plan& plan, std::shared_ptr<Folder> folder, Scope scope,
                        const RunContext& run_context) {
  const std::lock_guard lock(mutex_);
  const Watch& watch = watches_.try_emplace(&plan, plan, options_, selection_, true).first->second;
  return {watch, options_, std::move(folder), std::move(scope), run_context};
}

template <class Action>
bool Dump::attempt(const Action& action) {
  try {
    action();
    return true;
  } catch (const std::exception& error) {
    failure_->set(error.what());
    return false;
  }
}

void Dump::write(Folder& folder, Capture capture) {
  if (!attempt([&] { folder.write(std::move(capture)); })) folder.mark_incomplete();
}

void Dump::seal(Folder& folder) {
  attempt([&] { folder.seal(overflows_left_); });
  attempt([&] { directory_.list_runs(next_iteration_); });
}

}  // namespace actorflow
