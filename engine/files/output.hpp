// The one writer of files.
#pragma once

#include <filesystem>
#include <span>

#include "engine/files/descriptor.hpp"

namespace actorflow {

enum class OutputKind : uint8_t {
  /// It never replaces a model or a checkpoint.
  result,
  /// A result that goes on growing once it is published. No other writer can have the file meanwhile.
  trace,
  /// It may replace a model, unless a job trained that. Whenever the process or the machine stops, the path
  /// holds the old file or the new one, whole.
  model,
  /// A checkpoint or a trained model, written as safely. The caller has checked whose file it replaces.
  job_state,
  /// A read-only file in a dump's own folder.
  dump,
};

/// Collects bytes in a draft, and leaves what is at the path alone until `publish`.
///
/// It follows links, writes into pipes and devices, and keeps an earlier file's mode and owner. It refuses an
/// input that this thread guards. Every failure is an `Error` with the path and the reason.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path, OutputKind kind = OutputKind::result);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  const std::filesystem::path& path() const { return path_; }
  /// Whether publishing would lose the bytes of an earlier file.
  bool replaces_data() const { return replaces_data_; }

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Moves in the draft as `lseek` does, and returns the new offset.
  int64_t seek(int64_t offset, int whence);

  /// Puts the draft in place, if it is not there yet. Only a trace may be written to afterwards.
  void publish();

 private:
  void require(bool succeeded) const;
  /// Beside the place, so that it can be renamed.
  void create_draft();
  void write_to(const Descriptor& file, std::span<const std::byte> bytes) const;
  bool rename_draft();
  void copy_draft();

  std::filesystem::path path_;
  OutputKind kind_;
  /// The file that was there, or that a trace has made.
  Descriptor target_;
  bool replaces_data_ = false;
  /// Closed once it is published.
  Descriptor draft_;
  /// Empty for a draft in memory, which is copied into the target.
  std::filesystem::path draft_path_;
  /// Where the path's links lead.
  std::filesystem::path place_;
};

/// Fails if an `OutputFile` would be refused, and changes nothing. It lets a command stop before its work.
void check_output(const std::filesystem::path& path, OutputKind kind = OutputKind::result);

void write_whole_file(const std::filesystem::path& path, std::string_view text,
                      OutputKind kind = OutputKind::result);

}  // namespace actorflow
