#include "engine/ops/tree_ensemble.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engine/check.hpp"
#include "engine/tensor/cast.hpp"

namespace actorflow {
namespace {

using TreeLink = Forest::Link;

bool is_tree_classifier(const Attributes& attributes) { return attributes.has("class_ids"); }

// The attributes that have one entry for each node, or for each vote.
class TreeColumns {
 public:
  TreeColumns(const Attributes& attributes, std::string_view first)
      : attributes_(attributes), size_(table_size(attributes, {first})) {
    check(size_ <= INT32_MAX, "attribute '{}' is too long", first);
  }

  size_t size() const { return size_; }
  Integers integers(std::string_view name) const {
    return checked(name, to_integers(table(attributes_, {name})));
  }
  Reals reals(const std::string& name) const {
    return checked(name, to_reals(table(attributes_, {name, name + "_as_tensor"})));
  }
  Integers flags(std::string_view name) const {
    return table_size(attributes_, {name}) == 0 ? Integers(size_) : integers(name);
  }

 private:
  template <class List>
  List checked(std::string_view name, List list) const {
    check(list.size() == size_, "attribute '{}' has {} entries, and needs {}", name, list.size(), size_);
    return list;
  }

  const Attributes& attributes_;
  size_t size_;
};

Forest::Branch::Mode branch_mode_named(std::string_view name) {
  constexpr std::string_view names[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                        "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::ranges::find(names, name);
  check(found != std::end(names), "'{}' is not a node's mode", name);
  return static_cast<Forest::Branch::Mode>(found - std::begin(names));
}

// TreeEnsembleRegressor and TreeEnsembleClassifier name each node by its tree's number and its own.
void read_numbered_nodes(Forest& forest, const Attributes& attributes) {
  const TreeColumns nodes(attributes, "nodes_nodeids");
  const Integers trees = nodes.integers("nodes_treeids"), ids = nodes.integers("nodes_nodeids"),
                 features = nodes.integers("nodes_featureids"), if_true = nodes.integers("nodes_truenodeids"),
                 if_false = nodes.integers("nodes_falsenodeids"),
                 missing = nodes.flags("nodes_missing_value_tracks_true");
  const Reals thresholds = nodes.reals("nodes_values");
  const Texts modes = attributes.texts("nodes_modes");
  check(modes.size() == nodes.size(), "it has {} modes for {} nodes", modes.size(), nodes.size());

  struct Place {
    TreeLink link;
    bool is_child = false;
  };
  std::map<std::pair<int64_t, int64_t>, Place> places;
  TreeLink branch_count = 0, leaf_count = 0;
  for (size_t node = 0; node < nodes.size(); ++node) {
    places.try_emplace(places.end(), {trees[node], ids[node]},
                       modes[node] == "LEAF" ? ~leaf_count++ : branch_count++);
    check(places.size() == node + 1, "tree {} has two nodes {}", trees[node], ids[node]);
  }
  const auto place_of = [&](int64_t tree, int64_t id) -> Place& {
    const auto found = places.find({tree, id});
    check(found != places.end(), "tree {} has no node {}", tree, id);
    return found->second;
  };
  for (size_t node = 0; node < nodes.size(); ++node) {
    if (modes[node] == "LEAF") continue;
    Place &yes = place_of(trees[node], if_true[node]), &no = place_of(trees[node], if_false[node]);
    yes.is_child = no.is_child = true;
    forest.branches.push_back({.mode = branch_mode_named(modes[node]),
                               .passes_missing = missing[node] != 0,
                               .feature = features[node],
                               .threshold = thresholds[node],
                               .if_true = yes.link,
                               .if_false = no.link});
  }
  std::set<int64_t> rootless(trees.begin(), trees.end());
  for (size_t node = 0; node < nodes.size(); ++node) {
    if (!rootless.contains(trees[node]) || place_of(trees[node], ids[node]).is_child) continue;
    forest.roots.push_back(place_of(trees[node], ids[node]).link);
    rootless.erase(trees[node]);
  }
  if (!rootless.empty()) fail("tree {} has a cycle", *rootless.begin());

  const std::string kind = is_tree_classifier(attributes) ? "class" : "target";
  const TreeColumns votes(attributes, kind + "_ids");
  const Integers voting_trees = votes.integers(kind + "_treeids"), voters = votes.integers(kind + "_nodeids"),
                 targets = votes.integers(kind + "_ids");
  const Reals weights = votes.reals(kind + "_weights");
  forest.leaves.resize(leaf_count);
  for (size_t vote = 0; vote < votes.size(); ++vote) {
    // Old exporters gave branches weights too, which count for nothing.
    if (const TreeLink link = place_of(voting_trees[vote], voters[vote]).link; link < 0)
      forest.leaves[~link].push_back({targets[vote], weights[vote]});
  }
}

// TreeEnsemble names a branch or a leaf by its place.
void read_listed_nodes(Forest& forest, const Attributes& attributes) {
  const TreeColumns nodes(attributes, "nodes_featureids"), leaves(attributes, "leaf_targetids");
  const Integers features = nodes.integers("nodes_featureids"), modes = nodes.integers("nodes_modes"),
                 if_true = nodes.integers("nodes_truenodeids"),
                 true_is_leaf = nodes.integers("nodes_trueleafs"),
                 if_false = nodes.integers("nodes_falsenodeids"),
                 false_is_leaf = nodes.integers("nodes_falseleafs"),
                 missing = nodes.flags("nodes_missing_value_tracks_true");
  const Reals thresholds = nodes.reals("nodes_splits"), weights = leaves.reals("leaf_weights"),
              members = to_reals(table(attributes, {"membership_values"}, Tensor::list(Reals{})));
  const auto link = [&](int64_t place, int64_t is_leaf) {
    check(place >= 0 && std::cmp_less(place, (is_leaf != 0 ? leaves : nodes).size()), "it has no {} {}",
          is_leaf != 0 ? "leaf" : "node", place);
    return static_cast<TreeLink>(is_leaf != 0 ? ~place : place);
  };
  auto next_member = members.begin();
  for (size_t node = 0; node < nodes.size(); ++node) {
    check(modes[node] >= 0 && modes[node] <= Forest::Branch::member, "{} is not a node's mode", modes[node]);
    Forest::Branch& branch = forest.branches.emplace_back(Forest::Branch{
        .mode = static_cast<Forest::Branch::Mode>(modes[node]),
        .passes_missing = missing[node] != 0,
        .feature = features[node],
        .threshold = thresholds[node],
        .if_true = link(if_true[node], true_is_leaf[node]),
        .if_false = link(if_false[node], false_is_leaf[node]),
    });
    if (branch.mode != Forest::Branch::member) continue;
    check(next_member != members.end(), "membership_values has no set for node {}", node);
    const auto end = std::find_if(next_member, members.end(), [](double value) { return std::isnan(value); });
    const std::set<double> set(next_member, end);
    branch.members.assign(set.begin(), set.end());
    next_member = end == members.end() ? end : end + 1;
  }
  for (int64_t root : attributes.integers("tree_roots")) forest.roots.push_back(link(root, 0));
  for (int64_t target : leaves.integers("leaf_targetids"))
    forest.leaves.push_back({{target, weights[forest.leaves.size()]}});
}

// Each of the branches that the roots lead to, after its children.
std::vector<TreeLink> children_first(const Forest& forest, std::span<const TreeLink> roots) {
  std::vector<TreeLink> order, waiting(roots.begin(), roots.end());
  // False for those on the path from the root to the branch in hand.
  std::unordered_map<TreeLink, bool> is_listed;
  while (!waiting.empty()) {
    const TreeLink link = waiting.back();
    if (link >= 0 && is_listed.try_emplace(link, false).second) {
      for (TreeLink child : {forest.branches[link].if_true, forest.branches[link].if_false}) {
        const auto seen = is_listed.find(child);
        check(seen == is_listed.end() || seen->second, "a tree has a cycle");
        waiting.push_back(child);
      }
      continue;
    }
    if (link >= 0 && !std::exchange(is_listed[link], true)) order.push_back(link);
    waiting.pop_back();
  }
  return order;
}

}  // namespace

bool Forest::Branch::passes(double x) const {
  if (std::isnan(x)) return passes_missing || mode == unequal;
  switch (mode) {
    case at_most:
      return x <= threshold;
    case below:
      return x < threshold;
    case at_least:
      return x >= threshold;
    case above:
      return x > threshold;
    case equal:
      return x == threshold;
    case unequal:
      return x != threshold;
    default:
      return std::ranges::binary_search(members, x);
  }
}

Forest::Forest(const Attributes& attributes) {
  if (attributes.has("tree_roots")) {
    read_listed_nodes(*this, attributes);
  } else {
    read_numbered_nodes(*this, attributes);
  }
  for (Link link : children_first(*this, roots)) {
    const int64_t feature = branches[link].feature;
    check(feature >= 0 && feature < INT32_MAX, "a tree reads feature {}", feature);
    feature_count = std::max(feature_count, feature + 1);
  }
  const int64_t targets = tree_targets(attributes);
  for (const auto& votes : leaves) {
    for (const Vote& vote : votes)
      check(vote.target >= 0 && vote.target < targets, "a leaf votes for target {} of {}", vote.target,
            targets);
  }
}

std::vector<Forest::Link> Forest::branches_under(Link root) const {
  std::vector<Link> order = children_first(*this, {&root, 1});
  std::ranges::reverse(order);
  return order;
}

Aggregate tree_aggregate(const Attributes& attributes) {
  if (const auto* number = std::get_if<int64_t>(attributes.find("aggregate_function"))) {
    check(*number >= 0 && *number <= static_cast<int64_t>(Aggregate::max), "aggregate_function is {}",
          *number);
    return static_cast<Aggregate>(*number);
  }
  constexpr Aggregate named[] = {Aggregate::sum, Aggregate::average, Aggregate::min, Aggregate::max};
  return named[attributes.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"})];
}

int64_t tree_targets(const Attributes& attributes) {
  const int64_t count =
      is_tree_classifier(attributes) ? class_count(attributes) : attributes.integer("n_targets");
  constexpr int64_t max_targets = 1 << 24;
  check(count > 0 && count <= max_targets, "it has {} targets", count);
  return count;
}

DType tree_dtype(const Operands& node) {
  const DType thresholds =
      table_dtype(node.attributes(), {"nodes_values", "nodes_values_as_tensor", "nodes_splits"});
  return node.dtype(0) == DType::float64 || thresholds == DType::float64 ? DType::float64 : DType::float32;
}

TreeScoring::TreeScoring(const Attributes& attributes, const Forest& forest)
    : targets_(tree_targets(attributes)),
      feature_count_(forest.feature_count),
      divisor_(tree_aggregate(attributes) == Aggregate::average ? std::ssize(forest.roots) : 1),
      bases_(to_reals(table(attributes, {"base_values", "base_values_as_tensor"}, Tensor::list(Reals{})))),
      transform_(post_transform(attributes)) {
  if (is_tree_classifier(attributes)) labels_.emplace(attributes);
  const bool has_two_classes = labels_ && targets_ == 2;
  check(bases_.empty() || std::ssize(bases_) == targets_ || (has_two_classes && bases_.size() == 1),
        "it has {} base values for {} targets", bases_.size(), targets_);
  bases_.resize(targets_);
  if (!has_two_classes) return;
  bool has_votes[2] = {}, has_negative_weight = false;
  for (const auto& votes : forest.leaves) {
    for (const auto [target, weight] : votes) {
      has_votes[target] = true;
      has_negative_weight |= weight < 0;
    }
  }
  if (has_votes[0] != has_votes[1]) sole_class_ = has_votes[0] ? 0 : 1;
  gives_probability_ = !has_negative_weight && transform_ != PostTransform::logistic;
}

Tensor TreeScoring::features(const Call& call, DType dtype) const {
  check(call.input(0).shape().back() >= feature_count_, "its trees read {} features", feature_count_);
  return cast(call.input(0), dtype);
}

// Exporters put the score of the second of two classes in the first one's place.
template <class T>
int64_t TreeScoring::choose_class(T* scores) const {
  if (!sole_class_) return std::max_element(scores, scores + targets_) - scores;
  if (sole_class_ == 0) {
    scores[1] = scores[0];
    scores[0] = gives_probability_ ? 1 - scores[1] : -scores[1];
  }
  return scores[1] > (gives_probability_ ? 0.5 : 0) ? 1 : 0;
}

template <class T>
void TreeScoring::finish(const Call& call, int64_t first, std::span<T> votes) const {
  if (divisor_ > 1) {
    for (T& vote : votes) vote /= static_cast<T>(divisor_);
  }
  for (int64_t row = 0; row * targets_ < std::ssize(votes); ++row) {
    T* scores = &votes[row * targets_];
    for (int64_t target = 0; target < targets_; ++target) scores[target] += static_cast<T>(bases_[target]);
    if (labels_) labels_->write(call, first + row, choose_class(scores));
  }
  const size_t port = labels_ ? 1 : 0;
  if (!call.has_output(port)) return;
  transform_scores(votes, targets_, transform_);
  dispatch<dtypes::floats>(call.output(port).dtype(), [&]<class Out>() {
    std::ranges::copy(votes, call.output(port).data<Out>() + first * targets_);
  });
}

template void TreeScoring::finish(const Call&, int64_t, std::span<float>) const;
template void TreeScoring::finish(const Call&, int64_t, std::span<double>) const;

}  // namespace actorflow
