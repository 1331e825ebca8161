#include "engine/files/npz.hpp"

#include <zip.h>

#include <deque>

#include "engine/check.hpp"
#include "engine/files/npy_format.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view suffix = ".npy";
constexpr int64_t max_text_bytes = 64 << 20;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const fs::path& path) {
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code)) return {archive, zip_discard};
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = code == ZIP_ER_NOZIP     ? "it is truncated, or not an npz file"
                            : fs::is_directory(path) ? "it is a directory"
                                                     : zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("cannot read '{}': {}", path.string(), cause);
}

Archive open_archive(const fs::path& path, const std::string& bytes) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  if (zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, nullptr)) return {archive, zip_discard};
  zip_source_free(source);
  fail("cannot read '{}': it is truncated, or not an npz file", path.string());
}

// Calls `parse(read, size)` on an entry's bytes.
template <class Parse>
auto read_entry(zip_t* archive, const fs::path& path, const std::string& entry, const Parse& parse) {
  return in_context([&] { return fmt::format("cannot read '{}' in '{}'", entry, path.string()); },
                    [&] {
                      zip_stat_t facts;
                      const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
                          zip_stat(archive, entry.c_str(), 0, &facts) == 0
                              ? zip_fopen_index(archive, facts.index, 0)
                              : nullptr,
                          zip_fclose);
                      if (!file) fail("{}", zip_strerror(archive));
                      const auto read_some = [&](std::span<std::byte> bytes) {
                        const int64_t count = zip_fread(file.get(), bytes.data(), bytes.size());
                        if (count < 0) fail("it is damaged ({})", zip_file_strerror(file.get()));
                        return count;
                      };
                      const ReadBytes read = [&](std::span<std::byte> bytes) {
                        while (!bytes.empty()) {
                          const int64_t count = read_some(bytes);
                          check(count > 0, "it is truncated");
                          bytes = bytes.subspan(count);
                        }
                      };
                      auto result = parse(read, static_cast<int64_t>(facts.size));
                      // The checksum is compared on reaching the end.
                      std::byte extra{};
                      check(read_some({&extra, 1}) == 0, "it has more bytes than its header says");
                      return result;
                    });
}

// The bytes are read only when the archive is closed.
void add_entry(zip_t* archive, const std::string& name, std::string_view head, const Tensor& tail = {}) {
  const zip_buffer_fragment_t fragments[] = {
      {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(head.data())), head.size()},
      {reinterpret_cast<zip_uint8_t*>(tail.bytes()), static_cast<zip_uint64_t>(tail.byte_size())}};
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments, tail.count() > 0 ? 2 : 1, 0);
  const int64_t index = source == nullptr ? -1 : zip_file_add(archive, name.c_str(), source, 0);
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0)
    fail("cannot store '{}': {}", name, zip_strerror(archive));
}

// Shows libzip an output file as an empty archive that it may fill.
struct Sink {
  static zip_int64_t obey(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    Sink& sink = *static_cast<Sink*>(state);
    try {
      switch (command) {
        case ZIP_SOURCE_SUPPORTS:
          return ZIP_SOURCE_SUPPORTS_WRITABLE;
        case ZIP_SOURCE_WRITE:
          sink.file.write({static_cast<const std::byte*>(data), length});
          return static_cast<zip_int64_t>(length);
        case ZIP_SOURCE_SEEK_WRITE: {
          const auto& target = *static_cast<const zip_source_args_seek_t*>(data);
          sink.file.seek(target.offset, target.whence);
          return 0;
        }
        case ZIP_SOURCE_TELL_WRITE:
          return sink.file.seek(0, SEEK_CUR);
        case ZIP_SOURCE_ERROR:
          return -1;
        default:
          return 0;
      }
    } catch (...) {
      sink.failure = std::current_exception();
      return -1;
    }
  }

  OutputFile& file;
  std::exception_ptr failure;
};

}  // namespace

NpzReader::NpzReader(fs::path path) : path_(std::move(path)), archive_(open_archive(path_)) {}

NpzReader::NpzReader(fs::path path, std::string bytes)
    : path_(std::move(path)),
      bytes_(std::make_shared<const std::string>(std::move(bytes))),
      archive_(open_archive(path_, *bytes_)) {}

std::vector<std::string> NpzReader::names() const {
  std::vector<std::string> names;
  for (int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    const char* name = zip_get_name(archive_.get(), index, 0);
    if (const std::string_view entry = name == nullptr ? "" : name; entry.ends_with(suffix))
      names.emplace_back(entry.substr(0, entry.size() - suffix.size()));
  }
  return names;
}

Tensor NpzReader::array(const std::string& name) const {
  return read_entry(archive_.get(), path_, name + std::string(suffix), read_npy_stream);
}

std::optional<std::string> NpzReader::text(const std::string& entry) const {
  if (zip_name_locate(archive_.get(), entry.c_str(), 0) < 0) return std::nullopt;
  return read_entry(archive_.get(), path_, entry, [](const ReadBytes& read, int64_t size) {
    check(size >= 0 && size <= max_text_bytes, "it is past the limit of 64 MiB");
    std::string text(size, '\0');
    read(std::as_writable_bytes(std::span(text)));
    return text;
  });
}

void write_npz(OutputFile& file, const std::map<std::string, Tensor>& arrays,
               const std::map<std::string, std::string>& texts) {
  std::deque<std::string> headers;
  Sink sink{file};
  Archive archive(
      zip_open_from_source(zip_source_function_create(Sink::obey, &sink, nullptr), ZIP_TRUNCATE, nullptr),
      zip_discard);
  check(archive != nullptr, "cannot write '{}': no archive can be started", file.path().string());
  for (const auto& [name, text] : texts) add_entry(archive.get(), name, text);
  for (const auto& [name, tensor] : arrays)
    add_entry(archive.get(), name + std::string(suffix), headers.emplace_back(npy_header(tensor)), tensor);
  if (zip_close(archive.get()) != 0) {
    if (sink.failure) std::rethrow_exception(sink.failure);
    fail("cannot write '{}': {}", file.path().string(), zip_strerror(archive.get()));
  }
  static_cast<void>(archive.release());  // Closing has freed it.
}

}  // namespace actorflow
