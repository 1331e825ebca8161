#include "engine/dump/index.hpp"

#include <algorithm>
#include <set>

#include "engine/kernels/variables.hpp"

namespace actorflow {
namespace {

using Texts = std::vector<std::string>;

// Other tools put `_` for whatever does not suit a file's name, each in its own way.
std::string loose_name(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c < 128 && std::isalnum(c) == 0; }, '_');
  return name.substr(std::min(name.find_first_not_of('_'), name.size()));
}

Texts names_of(const Entry& entry) {
  Texts names = entry.record.port->aliases;
  names.insert(names.begin(), entry.record.port->tensor);
  return names;
}

}  // namespace

Index::Index(std::vector<Entry> all, bool is_by_rank) : is_by_rank_(is_by_rank) {
  std::ranges::stable_partition(all, [](const Entry& entry) { return entry.record.port->is_output; });
  for (std::set<Key> seen; Entry& entry : all) {
    const PortInfo& port = *entry.record.port;
    if (port.source != Source::conversion && port.tensor != global_step_name &&
        seen.insert(key(entry, port.tensor)).second)
      entries.push_back(std::move(entry));
  }
  std::ranges::stable_sort(entries, comes_before, &Entry::record);
  for (const Entry& entry : entries) exact_.emplace(key(entry, entry.record.port->tensor), &entry);
  for (const Entry& entry : entries) {
    for (const std::string& name : names_of(entry)) {
      exact_.emplace(key(entry, name), &entry);
      loose_.emplace(key(entry, loose_name(name)), &entry);
    }
  }
}

const Entry* Index::counterpart(const Entry& other, bool loosely) const {
  for (const std::string& name : names_of(other)) {
    if (const auto found = exact_.find(key(other, name)); found != exact_.end()) return found->second;
  }
  for (const std::string& name : loosely ? names_of(other) : Texts{}) {
    const Key wanted = key(other, loose_name(name));
    if (loose_.count(wanted) == 1) return loose_.find(wanted)->second;
  }
  return nullptr;
}

Index::Key Index::key(const Entry& entry, const std::string& name) const {
  return {name, entry.record.scope.name, entry.record.scope.trips, entry.record.micro_batch,
          is_by_rank_ ? entry.rank : 0};
}

}  // namespace actorflow
