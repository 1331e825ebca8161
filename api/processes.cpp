#include "api/processes.hpp"

#include <algorithm>

#include "actors/ranks.hpp"
#include "engine/check.hpp"
#include "engine/files/folders.hpp"

namespace actorflow {
namespace {

// Each array as its number of axes, its sizes and its elements.
std::string packed(const std::vector<Batch>& parts) {
  std::string bytes;
  for (const Batch& part : parts) {
    for (const auto& [name, array] : part) {
      Shape head = array.shape();
      head.insert(head.begin(), std::ssize(head));
      bytes.append(reinterpret_cast<const char*>(head.data()), head.size() * sizeof(int64_t));
      bytes.append(reinterpret_cast<const char*>(array.bytes()), array.byte_size());
    }
  }
  return bytes;
}

void unpack(std::string_view bytes, const Batch& like, std::vector<Batch>& parts) {
  const auto take = [&](void* to, size_t size) {
    check(size <= bytes.size(), "the processes' batches do not have the same arrays");
    bytes.remove_prefix(bytes.copy(static_cast<char*>(to), size));
  };
  while (!bytes.empty()) {
    for (auto& [name, array] : parts.emplace_back(like)) {
      int64_t rank = 0;
      take(&rank, sizeof rank);
      check(rank == static_cast<int64_t>(array.rank()), "the processes' arrays '{}' differ in their axes",
            name);
      Shape shape(rank);
      take(shape.data(), shape.size() * sizeof(int64_t));
      array = Tensor(array.dtype(), std::move(shape));
      take(array.bytes(), array.byte_size());
    }
  }
}

}  // namespace

Processes::Processes(Runtime& runtime, const TrainOptions& options)
    : ranks_(std::make_unique<Ranks>(runtime, options)),
      own_(ranks_->local.begin()->first),
      count_(options.layout.ranks) {}

Processes::~Processes() = default;

std::vector<Batch> Processes::pooled(const std::vector<Batch>& own) const {
  std::vector<Batch> parts;
  for (const std::string& bytes : ranks_->exchange(packed(own), Group::data)) unpack(bytes, own.at(0), parts);
  return parts;
}

Texts Processes::together(const std::function<std::string()>& action) const {
  constexpr char success = '+', failure = '-';
  std::string outcome;
  try {
    outcome = success + action();
  } catch (const std::exception& error) {
    outcome = failure + std::string(error.what());
  }
  Texts outcomes = ranks_->exchange(outcome);
  for (int rank = 0; rank < count_; ++rank) {
    check(outcomes[rank][0] == success, "rank {}: {}", rank, outcomes[rank].substr(1));
    outcomes[rank].erase(0, 1);
  }
  return outcomes;
}

// In each round every process first collects a tensor, so that none is writing while another waits for its
// part.
void Processes::write_tensors(const Job& job, const std::filesystem::path& folder, TensorFiles& files) const {
  for (size_t first = 0; first < files.names.size(); first += count_) {
    const size_t count = std::min<size_t>(count_, files.names.size() - first);
    Tensor own;
    for (int rank = 0; rank < static_cast<int>(count); ++rank) {
      if (Tensor tensor = job.tensor(files.names[first + rank], rank); rank == own_) own = std::move(tensor);
    }
    const Texts digests = together(
        [&] { return own ? write_tensor_file(folder, first + own_, files.names[first + own_], own) : ""; });
    std::copy_n(digests.begin(), count, std::back_inserter(files.digests));
  }
}

bool Processes::save(const Job& job, Checkpoint checkpoint, JobFiles& files,
                     const std::filesystem::path& folder, bool overwrite, size_t kept) const {
  std::shared_ptr<void> claim;
  const auto on_first = [&](const std::function<std::string()>& action) {
    return together([&] { return own_ == 0 ? action() : ""; })[0];
  };
  checkpoint.files = {.folder = on_first([&] {
                        claim = files.claim_checkpoint(folder, overwrite);
                        std::string name = new_tensor_folder(checkpoint.state.step);
                        make_folder(folder / name);
                        return name;
                      }),
                      .names = job.tensor_names(true)};
  const std::filesystem::path tensors = folder / checkpoint.files.folder;
  try {
    const Texts sightings = together([&] { return std::filesystem::exists(tensors) ? "seen" : ""; });
    if (std::ranges::count(sightings, "") > 0) return false;
    write_tensors(job, tensors, checkpoint.files);
    on_first([&] {
      files.save(folder, checkpoint, overwrite, kept);
      return "";
    });
  } catch (const Error&) {
    if (own_ == 0) remove_unused_tensors(folder);
    throw;
  }
  return true;
}

}  // namespace actorflow
