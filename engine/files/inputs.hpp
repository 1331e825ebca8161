// Keeps a command or a call from replacing a file that it has read.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

namespace actorflow {

/// One version of a regular file, by whatever name or link it is reached. The inode alone would not do, since
/// a new file often gets that of one which was just removed.
struct FileId {
  /// Nothing if the path does not lead to a regular file.
  static std::optional<FileId> of(const std::filesystem::path& path);

  friend auto operator<=>(const FileId&, const FileId&) = default;

  uint64_t device = 0, inode = 0;
  int64_t size = 0, modified_ns = 0;
};

class InputFiles {
 public:
  void add(const std::filesystem::path& path);
  void add(const InputFiles& others);

  /// Fails if `output` is one of them.
  void protect_from(const std::filesystem::path& output) const;

  /// Calls `action`. The files that this thread reads meanwhile are added, and it cannot write any of them.
  template <class Action>
  decltype(auto) guard(const Action& action) {
    const Scope scope(*this);
    return action();
  }

 private:
  struct Scope {
    explicit Scope(InputFiles& inputs);
    Scope(const Scope&) = delete;
    ~Scope();
  };

  std::map<FileId, std::filesystem::path> paths_;
};

/// Tell the guards that this thread is under.
void note_input(const std::filesystem::path& path);
void note_inputs(const InputFiles& inputs);

/// Fails if one of those guards has `output`.
void check_not_input(const std::filesystem::path& output);

}  // namespace actorflow
