#pragma once

#include "api/model.hpp"
#include "engine/files/npz.hpp"
#include "engine/graph/attributes.hpp"

namespace actorflow::cli {

/// What the `--input` flags give. Each is `NAME=FILE`, a bare file, or a `test_data_set` folder. A file is an
/// NPY file, an npz file or an ONNX TensorProto, by its contents. It may be a pipe, and `-` is standard
/// input.
class GivenInputs {
 public:
  explicit GivenInputs(const Texts& sources);

  bool empty() const { return arrays_.empty() && archives_.empty() && folder_.empty(); }
  /// The arrays that are given as `NAME=FILE`.
  Inputs named() const;

  /// Gives each array to its input. What has a name that the model lacks is left for the run to refuse.
  Inputs inputs_of(const Model& model) const;
  /// The outputs that the folder expects, by name.
  Inputs expected_outputs_of(const Model& model) const;

 private:
  struct Array {
    std::filesystem::path file;
    /// As the user typed it, and as the file has it. Either may be empty.
    std::string typed_name, own_name;
    Tensor tensor;
  };
  struct Archive {
    std::filesystem::path file;
    NpzReader reader;
  };
  struct TestFile {
    std::filesystem::path path;
    std::string bytes;
  };
  /// By the number in each file's name.
  using TestFiles = std::map<size_t, TestFile>;

  void read_file(const std::filesystem::path& file, const std::string& name);
  void read_folder(const std::filesystem::path& folder);
  /// A folder's files go by the names in them, or else by their numbers.
  static Inputs by_name_or_place(const TestFiles& files, const std::vector<TensorInfo>& ports);

  std::vector<Array> arrays_;
  std::vector<Archive> archives_;
  std::filesystem::path folder_;
  TestFiles folder_inputs_, folder_outputs_;
};

}  // namespace actorflow::cli
