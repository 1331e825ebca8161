#include "engine/files/contents.hpp"

#include <fstream>

namespace actorflow {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view data_suffix = ".data";

bool is_checkpoint(std::string_view head) {
  constexpr size_t first_name_offset = 30;
  return head.starts_with("PK\3\4") && head.substr(first_name_offset).starts_with(checkpoint_record);
}

// Protobuf writes fields in order: the tag of the IR version, that in one byte, and the tag of a later field.
bool is_onnx(std::string_view head) {
  constexpr std::string_view later_tags = "\x12\x1a\x22\x28\x32\x3a";
  return head[0] == '\x08' && head[1] > 0 && later_tags.find(head[2]) != std::string_view::npos;
}

}  // namespace

fs::path external_data_file(fs::path model) { return model += data_suffix; }

std::string_view format_as(Contents contents) {
  constexpr std::string_view names[] = {"something else", "a model", "a job's trained model", "a checkpoint"};
  return names[static_cast<size_t>(contents)];
}

Contents contents_of(const fs::path& path) {
  std::error_code error;
  const fs::path file = fs::canonical(path, error);
  if (error || !fs::is_regular_file(file)) return Contents::other;
  if (file.extension() == data_suffix && !fs::is_symlink(file.parent_path() / file.stem())) {
    if (const Contents owner = contents_of(file.parent_path() / file.stem()); owner != Contents::other)
      return owner;
  }
  std::string head(64, '\0');
  std::ifstream(file, std::ios::binary).read(head.data(), std::ssize(head));
  if (is_checkpoint(head)) return Contents::checkpoint;
  if (!is_onnx(head)) return Contents::other;
  const bool is_trained = file.filename() == trained_model_file &&
                          head.find("actorflow") != std::string::npos &&
                          fs::exists(file.parent_path() / checkpoint_file);
  return is_trained ? Contents::trained_model : Contents::model;
}

}  // namespace actorflow
