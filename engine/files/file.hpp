#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace actorflow {

/// An open file. Every failure is an `Error` with the path and the system's reason.
class File {
 public:
  /// The file counts as an input of whatever this thread guards.
  static File open(const std::filesystem::path& path);
  static File append(const std::filesystem::path& path) { return {path, "abe", "write"}; }

  int descriptor() const { return fileno(stream_.get()); }
  int64_t size() const;
  void seek(int64_t offset);
  /// Fails if the file ends first.
  void read(std::span<std::byte> bytes);
  std::string read_text(int64_t length);
  /// Hands the bytes to the system before it returns.
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

 private:
  struct Closer {
    void operator()(std::FILE* stream) const { std::fclose(stream); }
  };

  File(std::filesystem::path path, const char* mode, const char* verb);
  void require(bool succeeded) const;

  std::filesystem::path path_;
  const char* verb_;
  std::unique_ptr<std::FILE, Closer> stream_;
};

std::string read_whole_file(const std::filesystem::path& path);

}  // namespace actorflow
