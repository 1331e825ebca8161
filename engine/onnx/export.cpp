#include "engine/check.hpp"
#include "engine/files/contents.hpp"
#include "engine/onnx/graph_writer.hpp"

namespace actorflow {
namespace {

namespace fs = std::filesystem;

// As in ONNX's own tools, smaller tensors stay in the model, where shape inference can read them.
constexpr int64_t min_external_bytes = 1024;
// Readers can map a tensor that starts on a page.
constexpr int64_t external_alignment = 4096;

// An upper bound, found without copying any tensor.
int64_t bytes_in_one_file(const OnnxModel& model) {
  // The field's tag and length, and the longer lengths of the messages around it.
  constexpr int64_t framing_bytes = 64;
  int64_t data_bytes = 0;
  const onnx::ModelProto outline = write_model(model, [&](onnx::TensorProto& proto, const Tensor& tensor) {
    if (tensor.dtype() == DType::string) return store_tensor(proto, tensor);
    describe_tensor(proto, tensor);
    data_bytes += tensor.count() * size_of(tensor.dtype()) + framing_bytes;
  });
  return static_cast<int64_t>(outline.ByteSizeLong()) + data_bytes;
}

std::string serialized(const onnx::ModelProto& proto) {
  std::string bytes;
  check(proto.SerializeToString(&bytes), "the model is past the 2 GiB that one ONNX file can hold");
  return bytes;
}

void store_externally(onnx::TensorProto& proto, const Tensor& tensor, OutputFile& data) {
  const Tensor plain = as_stored(tensor);
  if (plain.dtype() == DType::string || plain.byte_size() < min_external_bytes)
    return store_tensor(proto, tensor);
  const int64_t offset = data.seek(round_up(data.seek(0, SEEK_CUR), external_alignment), SEEK_SET);
  data.write({plain.bytes(), static_cast<size_t>(plain.byte_size())});
  describe_tensor(proto, tensor);
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] :
       {std::pair("location", data.path().filename().string()), std::pair("offset", std::to_string(offset)),
        std::pair("length", std::to_string(plain.byte_size()))}) {
    auto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

}  // namespace

std::string export_onnx(const OnnxModel& model) {
  check(
      bytes_in_one_file(model) <= max_onnx_bytes,
      "the model is past the 2 GiB that one ONNX file can hold; write it to a path, which gives it external "
      "data");
  return serialized(write_model(model, store_tensor));
}

void save_onnx(const OnnxModel& model, const fs::path& path, OutputKind kind, int64_t max_bytes) {
  OutputFile file(path, kind);
  if (bytes_in_one_file(model) <= max_bytes) {
    file.write(serialized(write_model(model, store_tensor)));
  } else {
    OutputFile data(external_data_file(path), kind);
    file.write(serialized(write_model(model, [&](onnx::TensorProto& proto, const Tensor& tensor) {
      store_externally(proto, tensor, data);
    })));
    data.publish();
  }
  file.publish();
}

}  // namespace actorflow
