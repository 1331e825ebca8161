#include "engine/files/file.hpp"

#include <unistd.h>

#include <array>
#include <cstring>

#include "engine/check.hpp"
#include "engine/files/inputs.hpp"

namespace actorflow {

File File::open(const std::filesystem::path& path) {
  note_input(path);
  return {path, "rbe", "read"};
}

File::File(std::filesystem::path path, const char* mode, const char* verb)
    : path_(std::move(path)), verb_(verb), stream_(std::fopen(path_.c_str(), mode)) {
  require(stream_ != nullptr);
  check(!std::filesystem::is_directory(path_), "cannot {} '{}': it is a directory", verb_, path_.string());
}

void File::require(bool succeeded) const {
  if (!succeeded) fail("cannot {} '{}': {}", verb_, path_.string(), std::strerror(errno));
}

int64_t File::size() const { return static_cast<int64_t>(std::filesystem::file_size(path_)); }

void File::seek(int64_t offset) { require(fseeko(stream_.get(), offset, SEEK_SET) == 0); }

void File::read(std::span<std::byte> bytes) {
  const size_t count = std::fread(bytes.data(), 1, bytes.size(), stream_.get());
  require(std::ferror(stream_.get()) == 0);
  check(count == bytes.size(), "'{}' is truncated", path_.string());
}

std::string File::read_text(int64_t length) {
  check(length <= size(), "'{}' is truncated", path_.string());
  std::string text(length, '\0');
  read(std::as_writable_bytes(std::span(text)));
  return text;
}

void File::write(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  require(std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) == bytes.size() &&
          std::fflush(stream_.get()) == 0);
}

std::string read_whole_file(const std::filesystem::path& path) {
  File file = File::open(path);
  if (!std::filesystem::is_fifo(path)) return file.read_text(file.size());
  std::string text;
  std::array<char, 1 << 16> block{};
  while (const ssize_t count = ::read(file.descriptor(), block.data(), block.size())) {
    check(count > 0 || errno == EINTR, "cannot read '{}': {}", path.string(), std::strerror(errno));
    if (count > 0) text.append(block.data(), count);
  }
  return text;
}

}  // namespace actorflow
