// Recognises the files that cost too much to be replaced by mistake.
#pragma once

#include <filesystem>

namespace actorflow {

/// The files in a training job's output folder, and the first entry of its checkpoint.
inline constexpr const char* checkpoint_file = "checkpoint.npz";
inline constexpr const char* trained_model_file = "model.onnx";
inline constexpr const char* checkpoint_record = "checkpoint.json";

/// Where a model that is too large for one file keeps its weights.
std::filesystem::path external_data_file(std::filesystem::path model);

enum class Contents : uint8_t {
  other,
  /// An ONNX file, or the weights beside one.
  model,
  /// The one that a job left beside its checkpoint.
  trained_model,
  checkpoint,
};
std::string_view format_as(Contents contents);

/// Goes by the first bytes. What is missing, unreadable or no regular file is `other`.
Contents contents_of(const std::filesystem::path& path);

}  // namespace actorflow
