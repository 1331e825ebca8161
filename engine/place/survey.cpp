#include "engine/place/survey.hpp"

#include <algorithm>
#include <numeric>

#include "engine/ops/operator.hpp"
#include "engine/place/shards.hpp"
#include "engine/plan/node_candidates.hpp"
#include "engine/train/differentiate.hpp"
#include "engine/train/parameters.hpp"

namespace actorflow {
namespace {

// Negotiation's tables grow as two to this power.
constexpr size_t max_splits_of_a_tensor = 8;

std::vector<Origin> origins_in(const Graph& graph, const std::vector<NodeId>& order) {
  std::vector<ValueId> trained;
  std::vector<bool> is_fed(graph.value_limit());
  for (NodeId id : order) {
    const Node& node = graph.node(id);
    if (node.op == "Parameter" && ParameterInfo(node).role == Role::trained)
      trained.push_back(node.outputs[0]);
    const bool fed = id == graph.input_node() || std::ranges::any_of(node.inputs, [&](ValueId input) {
                       return input != absent && is_fed[input];
                     });
    for (ValueId output : node.outputs) {
      if (output != absent) is_fed[output] = fed;
    }
  }
  std::vector<Origin> origins;
  for (const bool varies : varying_with(graph, trained))
    origins.push_back(!varies ? Origin::fixed : is_fed[origins.size()] ? Origin::activation : Origin::weight);
  return origins;
}

std::vector<Way> ways_of(const Graph& graph, NodeId id, const Survey& survey) {
  const Node& node = graph.node(id);
  const Operator& op = operator_of(node);
  // A writer needs the parameter itself, and not a gathered copy.
  const auto is_overwritten = [&](Use use) {
    return graph.node(use.node).op == "Overwrite" && use.port == 0;
  };
  const bool splits_anyhow =
      op.kind == Kind::elementwise ||
      (node.op == "Parameter" && std::ranges::none_of(graph.value(node.outputs[0]).uses, is_overwritten));
  if (node.body || (!op.sharding && !splits_anyhow)) return {};
  std::vector<bool> weights;
  weights.reserve(node.inputs.size());
  for (ValueId input : node.inputs) weights.push_back(survey.origin(input) == Origin::weight);
  const Site site = site_of(graph, id);
  Placing placing(site, std::move(weights));
  try {
    op.sharding ? op.sharding(placing) : rules::split_elementwise(placing);
  } catch (const Site::NotYetKnown&) {
    return {};
  }
  std::erase_if(placing.ways, [&](const Way& way) {
    return std::ranges::any_of(way.cuts, [&](Cut cut) {
      const auto& dims = graph.value(value_at(node, cut)).facts.dims;
      const int64_t size = dims ? (*dims)[cut.axis].size() : 0;
      return cut.scale < 1 || size < 2 * cut.scale || size % cut.scale != 0;
    });
  });
  return std::move(placing.ways);
}

// Ways that cut the same axis of a tensor are neighbours. Both reach and lengths pass from one to the next.
class Network {
 public:
  explicit Network(const Graph& graph)
      : graph_(graph), ends_(graph.value_limit()), splits_(graph.value_limit()) {}

  void add(const Node& node, Prospect& prospect, bool is_source) {
    if (is_source) sources_.push_back(links_.size());
    for (Cut cut : prospect.way.cuts) {
      // Each consumer cuts a constant for itself.
      if (!graph_.value(value_at(node, cut)).is_constant())
        ends_[value_at(node, cut)].push_back({links_.size(), cut});
    }
    links_.push_back({&node, &prospect});
  }

  void spread_lengths() {
    for (size_t link : reached()) spread(link, longest_run(links_[link]));
  }

 private:
  struct Link {
    const Node* node;
    Prospect* prospect;
  };
  struct End {
    size_t link;
    Cut cut;
  };

  Dim size_at(Link link, Cut cut) const {
    return graph_.value(value_at(*link.node, cut)).facts.dims.value()[cut.axis];
  }

  std::vector<size_t> reached() const {
    std::vector<size_t> found = sources_;
    std::vector<bool> is_found(links_.size());
    for (size_t link : found) is_found[link] = true;
    std::set<std::pair<ValueId, size_t>> axes;
    for (size_t next = 0; next < found.size(); ++next) {
      const Link link = links_[found[next]];
      for (Cut cut : link.prospect->way.cuts) {
        if (!axes.emplace(value_at(*link.node, cut), cut.axis).second) continue;
        for (const End& end : ends_[value_at(*link.node, cut)]) {
          if (end.cut.axis != cut.axis || is_found[end.link]) continue;
          is_found[end.link] = true;
          found.push_back(end.link);
        }
      }
    }
    return found;
  }

  // 0 where every size is open, so that only a neighbour can tell.
  int64_t longest_run(Link link) const {
    int64_t length = link.prospect->way.stride;
    for (Cut cut : link.prospect->way.cuts) {
      if (const Dim size = size_at(link, cut); size.is_fixed())
        length = std::gcd(length, size.size() / cut.scale);
    }
    return length;
  }

  bool accepts(Link link, int64_t length) const {
    const auto& [way, is_wanted, lengths] = *link.prospect;
    if (length < 2 || way.stride % length != 0 || std::ranges::count(lengths, length) != 0) return false;
    return std::ranges::all_of(way.cuts, [&](Cut cut) {
      const int64_t run = length * cut.scale;
      const auto& known = splits_[value_at(*link.node, cut)];
      return size_at(link, cut).size() % run == 0 && split_into_runs(cut.axis, size_at(link, cut), run) &&
             (known.size() < max_splits_of_a_tensor || known.contains({cut.axis, run}));
    });
  }

  void spread(size_t first, int64_t first_length) {
    for (std::vector waiting{std::pair(first, first_length)}; !waiting.empty();) {
      const Link link = links_[waiting.back().first];
      const int64_t length = waiting.back().second;
      waiting.pop_back();
      if (!accepts(link, length)) continue;
      Integers& lengths = link.prospect->lengths;
      lengths.insert(std::ranges::upper_bound(lengths, length, std::greater{}), length);
      for (Cut cut : link.prospect->way.cuts) {
        const ValueId value = value_at(*link.node, cut);
        const int64_t run = length * cut.scale;
        if (!splits_[value].emplace(cut.axis, run).second) continue;
        for (const End& end : ends_[value]) {
          if (end.cut.axis == cut.axis && run % end.cut.scale == 0)
            waiting.emplace_back(end.link, run / end.cut.scale);
        }
      }
    }
  }

  const Graph& graph_;
  std::vector<Link> links_;
  std::vector<size_t> sources_;
  // By value: the ways that cut it, and the axis and length of each split that they offer so far.
  std::vector<std::vector<End>> ends_;
  std::vector<std::set<std::pair<size_t, int64_t>>> splits_;
};

}  // namespace

Survey::Survey(const Graph& graph) : prospects_(graph.node_limit()) {
  const auto order = graph.order();
  origins_ = origins_in(graph, order);
  Network network(graph);
  for (NodeId id : order) {
    const Node& node = graph.node(id);
    for (Way& way : ways_of(graph, id, *this)) prospects_[id].push_back({std::move(way)});
    const bool is_product = std::ranges::any_of(
        prospects_[id], [](const Prospect& prospect) { return prospect.way.result == Way::summands; });
    for (Prospect& prospect : prospects_[id]) {
      const bool is_source = is_product && cuts_weight(node, prospect.way);
      prospect.is_wanted = (is_source && operator_of(node).work) || prospect.way.is_by_head;
      network.add(node, prospect, is_source);
    }
  }
  network.spread_lengths();
  for (auto& prospects : prospects_)
    std::erase_if(prospects, [](const Prospect& prospect) { return prospect.lengths.empty(); });
}

bool Survey::cuts_weight(const Node& node, const Way& way) const {
  return std::ranges::any_of(
      way.cuts, [&](Cut cut) { return !cut.is_output && origin(value_at(node, cut)) == Origin::weight; });
}

}  // namespace actorflow
