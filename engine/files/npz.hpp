// NumPy's archives: zip files of NPY entries.
#pragma once

#include <filesystem>
#include <map>

#include "engine/files/output.hpp"
#include "engine/tensor/tensor.hpp"

struct zip;

namespace actorflow {

/// An open archive, stored or compressed. Each read checks its entry's checksum, and errors name the file.
class NpzReader {
 public:
  explicit NpzReader(std::filesystem::path path);
  /// For what has come through a pipe. The path is only for errors.
  NpzReader(std::filesystem::path path, std::string bytes);

  /// The arrays' names, without `.npy`.
  std::vector<std::string> names() const;
  Tensor array(const std::string& name) const;
  /// An entry that is no array, by its full name. Nothing if there is none.
  std::optional<std::string> text(const std::string& entry) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const std::string> bytes_;
  std::shared_ptr<zip> archive_;
};

/// Writes row-major arrays, and texts beside them, with no compression.
void write_npz(OutputFile& file, const std::map<std::string, Tensor>& arrays,
               const std::map<std::string, std::string>& texts = {});

}  // namespace actorflow
