#include "actors/job.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "actors/collectives.hpp"
#include "actors/supervisor.hpp"
#include "engine/check.hpp"
#include "engine/collective/local_transport.hpp"
#include "engine/train/progress.hpp"
#include "engine/train/rank_state.hpp"
#include "engine/train/stages.hpp"
#include "engine/train/update.hpp"

namespace actorflow {
namespace {

Graph planned_graph(const std::shared_ptr<Runtime>& runtime, Graph graph, const ModelOptions& options,
                    Itinerary itinerary, int rank = 0) {
  Loading loading{
      .import = [&] { return std::move(graph); }, .options = options, .itinerary = itinerary, .rank = rank};
  return SupervisedGraph(runtime, std::move(loading)).plan().graph;
}

// A job's graphs are one model, so they have one id.
ModelOptions checked(ModelOptions options, Runtime& runtime) {
  check(options.training != nullptr, "a job needs training options");
  options.training->validate();
  if (!options.graph_id) options.graph_id = runtime.next_graph_id();
  return options;
}

std::vector<std::unique_ptr<Transport>> transports_for(const std::optional<World>& world, int ranks,
                                                       int threads) {
  std::vector<std::unique_ptr<Transport>> transports;
  if (world) transports.push_back(mpi_transport());
  while (!world && std::ssize(transports) < std::min(ranks, threads))
    transports.push_back(std::make_unique<LocalTransport>());
  return transports;
}

// An error that says who waited for whom tells the most.
void raise_any(const std::vector<RankRun>& runs, int ranks) {
  const RankRun* first = nullptr;
  for (const RankRun& run : runs) {
    try {
      if (run.outcome.error) std::rethrow_exception(run.outcome.error);
    } catch (const Abandoned&) {
      throw;
    } catch (...) {
      if (first == nullptr) first = &run;
    }
  }
  if (first == nullptr) return;
  if (ranks == 1) std::rethrow_exception(first->outcome.error);
  in_context([&] { return fmt::format("rank {}", first->moment.rank->index); },
             [&] { std::rethrow_exception(first->outcome.error); });
}

// A parameter, as the ranks of one stage hold it.
struct Holding {
  ParameterInfo info;
  std::vector<int> stages;
};

}  // namespace

std::vector<Graph> sketch_stages(const std::shared_ptr<Runtime>& runtime, Graph model,
                                 const ModelOptions& given) {
  const ModelOptions options = checked(given, *runtime);
  auto stages = cut_stages(planned_graph(runtime, std::move(model), options, Itinerary::placing),
                           options.training->layout);
  for (Graph& stage : stages) stage = planned_graph(runtime, std::move(stage), options, Itinerary::sketching);
  return stages;
}

struct Job::State {
  State(std::shared_ptr<Runtime> given, Graph model, const TrainingState& start, const ModelOptions& wanted)
      : runtime(std::move(given)),
        options(checked(wanted, *runtime)),
        layout(options.training->layout),
        world(layout.ranks > 1 ? mpi_world() : std::nullopt),
        progress(start, options),
        feed(planned_graph(runtime, std::move(model), options, Itinerary::placing, world ? world->rank : 0)),
        collectives(std::make_shared<Collectives>(runtime->services(),
                                                  transports_for(world, layout.ranks, runtime->threads()),
                                                  options.training->timeout_seconds)) {
    check(!world || world->size == layout.ranks, "the job has {} ranks, but MPI started {}", layout.ranks,
          world.value_or(World{}).size);
    std::vector<Graph> stages = cut_stages(feed.whole(), layout);
    for (int stage = 0; stage < layout.pipeline; ++stage) {
      for (NodeId id : parameter_nodes(stages[stage]))
        holdings.try_emplace(stages[stage].node(id).name, ParameterInfo(stages[stage].node(id)))
            .first->second.stages.push_back(stage);
    }
    for (int index = 0; index < layout.ranks; ++index) {
      if (!world || world->rank == index) add_rank(index, stages, start.tensors);
    }
    for (const auto& [name, tensor] : start.tensors) {
      if (!holdings.contains(name.substr(0, name.rfind("::"))) && !holdings.contains(name))
        unused.emplace(name, tensor);
    }
  }

  // The first rank of a stage plans for them all.
  void add_rank(int index, std::vector<Graph>& stages, const NamedTensors& tensors) {
    Rank& rank = ranks.try_emplace(index, layout, index, world.has_value()).first->second;
    Loading loading{
        .options = options, .itinerary = Itinerary::training, .rank = index, .collectives = collectives};
    if (const auto first = graphs.find(layout.rank_at({rank.coordinates.stage})); first != graphs.end()) {
      loading.itinerary = Itinerary::adopting;
      loading.adopted = first->second->loaded();
    } else {
      loading.import = [&] { return std::move(stages[rank.coordinates.stage]); };
    }
    const auto& graph = graphs[index] = std::make_shared<const SupervisedGraph>(runtime, std::move(loading));
    load_parameters(rank, graph->plan().graph, tensors);
  }

  std::vector<RankRun> runs_for(const std::vector<Batch>& parts) {
    const auto shares = deal(parts, feed.whole(), layout);
    const StepSettings settings = progress.settings(parts, shares[0][0].samples.total);
    std::vector<RankRun> runs;
    for (auto& [index, rank] : ranks) {
      const SupervisedGraph& graph = *graphs.at(index);
      const auto& share = shares[rank.coordinates.data];
      for (int32_t number = 0; const MicroBatch& micro_batch : share) {
        runs.push_back({&graph,
                        feed.inputs(graph.plan().graph, micro_batch, settings),
                        {options.seed, progress.state().step, 0, number++, static_cast<int32_t>(share.size()),
                         micro_batch.samples, &rank}});
      }
    }
    return runs;
  }

  // What `make` gives on one rank. Under MPI, that rank tells the others of `audience`, who must all ask.
  Tensor fetch(int source, std::vector<int> audience, const std::string& name, DType dtype,
               const Shape& shape, const std::function<Tensor(const Rank&)>& make) const {
    const auto local = ranks.find(source);
    Tensor tensor = local == ranks.end() ? Tensor(dtype, shape) : make(local->second);
    if (!world || audience.size() == 1) return tensor;
    std::iter_swap(audience.begin(), std::ranges::find(audience, source));
    collectives->carry({std::make_shared<const Venue>(Pattern::broadcast, name, std::move(audience)),
                        world->rank,
                        progress.state().step,
                        0,
                        {tensor},
                        {tensor}});
    return tensor;
  }

  std::vector<int> everyone() const {
    std::vector<int> all(layout.ranks);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  Tensor whole(const std::string& name, const ParameterInfo& info, int stage) const {
    const Rank& own = ranks.begin()->second;
    return assemble(info, layout.tensor, [&](int piece, int tensor) {
      return fetch(layout.rank_at({stage, info.pieces > 1 ? piece : own.coordinates.data, tensor}),
                   info.pieces > 1 ? everyone() : layout.members(Group::model, own.index), name, info.dtype,
                   held_shape(info), [&](const Rank& rank) { return held_part(rank, name, info); });
    });
  }

  void check_replicas(uint64_t step) const {
    const auto digests_of = [&](const Rank& rank) {
      std::vector<uint64_t> digests;
      for (const auto& [name, holding] : holdings) {
        const Tensor part = held_part(rank, name, holding.info);
        digests.push_back(XXH3_64bits(part.bytes(), part.byte_size()));
      }
      return Tensor::list(digests);
    };
    std::vector<Tensor> digests;
    for (int rank : everyone())
      digests.push_back(
          fetch(rank, everyone(), "replicas", DType::uint64, {std::ssize(holdings)}, digests_of));
    for (size_t entry = 0; const auto& [name, holding] : holdings) {
      for (int rank : everyone()) {
        const Coordinates place = layout.coordinates(rank);
        const int first = layout.rank_at(
            {holding.stages[0], 0, holding.info.sharding.kind == Sharding::split ? place.tensor : 0});
        check(std::ranges::count(holding.stages, place.stage) == 0 ||
                  digests[rank].data<uint64_t>()[entry] == digests[first].data<uint64_t>()[entry],
              "the replicas differ after step {}: parameter '{}' is not the same on ranks {} and {}", step,
              name, first, rank);
      }
      ++entry;
    }
  }

  void require_whole() const {
    check(!is_torn, "a step failed after it had changed some weights; resume from a checkpoint");
  }

  std::shared_ptr<Runtime> runtime;
  ModelOptions options;
  ParallelLayout layout;
  std::optional<World> world;
  Progress progress;
  Feed feed;
  std::shared_ptr<Collectives> collectives;
  std::map<std::string, Holding> holdings;
  /// Those of the state's tensors that take no part in the loss.
  NamedTensors unused;
  std::map<int, Rank> ranks;
  std::map<int, std::shared_ptr<const SupervisedGraph>> graphs;
  bool is_torn = false;
};

Job::Job(std::shared_ptr<Runtime> runtime, Graph model, const TrainingState& start,
         const ModelOptions& options)
    : state_(std::make_unique<State>(std::move(runtime), std::move(model), start, options)) {}

Job::~Job() = default;

StepReport Job::step(const std::vector<Batch>& parts, const RunOptions& options) {
  State& job = *state_;
  job.require_whole();
  options.throw_if_stopped();
  std::vector<RankRun> runs = job.runs_for(parts);
  for (auto& [index, rank] : job.ranks) rank.has_written = false;
  job.runtime->run_together(runs);
  job.is_torn =
      std::ranges::any_of(runs, [](const RankRun& run) { return run.outcome.error != nullptr; }) &&
      std::ranges::any_of(job.ranks, [](const auto& entry) { return entry.second.has_written.load(); });
  raise_any(runs, job.layout.ranks);
  const StepReport report = job.progress.advance(runs.back().outcome.outputs);
  if (job.options.training->checks_replicas) {
    job.is_torn = true;
    job.check_replicas(report.step);
    job.is_torn = false;
  }
  return report;
}

uint64_t Job::next_step() const { return state_->progress.state().step; }

TrainingState Job::state(bool with_moments) const {
  const State& job = *state_;
  job.require_whole();
  TrainingState state = job.progress.state();
  for (const auto& [name, tensor] : job.unused) state.tensors[name] = tensor.clone();
  for (const auto& [name, holding] : job.holdings) {
    state.tensors[name] = job.whole(name, holding.info, holding.stages[0]);
    if (!with_moments || holding.info.role != Role::trained) continue;
    ParameterInfo moment = holding.info;
    moment.pieces = job.layout.shard_optimizer ? job.layout.data() : 1;
    for (const std::string& moment_name : moment_names(name, *job.options.training))
      state.tensors[moment_name] = job.whole(moment_name, moment, holding.stages[0]);
  }
  return state;
}

const std::map<int, std::shared_ptr<const SupervisedGraph>>& Job::graphs() const { return state_->graphs; }

}  // namespace actorflow
