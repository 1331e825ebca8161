#include "cli/input_files.hpp"

#include <re2/re2.h>

#include <algorithm>

#include "engine/check.hpp"
#include "engine/files/file.hpp"
#include "engine/files/notes.hpp"
#include "engine/files/npy.hpp"
#include "engine/files/npy_format.hpp"
#include "engine/onnx/tensor_file.hpp"
#include "engine/tensor/stand_ins.hpp"

namespace actorflow::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view npy_start = "\x93NUM", zip_start = "PK";

Texts port_names(const std::vector<TensorInfo>& ports) {
  Texts names;
  for (const TensorInfo& port : ports) names.push_back(port.name);
  return names;
}

// The name may be that of a container's part, such as `NAME.0`.
bool has_port(const std::vector<TensorInfo>& ports, const std::string& name) {
  return std::ranges::any_of(ports, [&](const TensorInfo& port) {
    return name == port.name || (is_container(port.dtype) && name.starts_with(port.name + '.'));
  });
}

std::string first_bytes(const fs::path& path) {
  File file = File::open(path);
  return file.read_text(std::min(file.size(), std::ssize(npy_start)));
}

Tensor parse_npy(std::string_view bytes) {
  const ReadBytes read = [&](std::span<std::byte> next) {
    bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(next.data()), next.size()));
  };
  return read_npy_stream(read, std::ssize(bytes));
}

}  // namespace

GivenInputs::GivenInputs(const Texts& sources) {
  for (const std::string& source : sources) {
    const size_t sign = source.find('=');
    const bool is_named = sign != std::string::npos && !fs::exists(source);
    check(!is_named || sign > 0, "'{}' should read NAME=FILE", source);
    const std::string path = is_named ? source.substr(sign + 1) : source;
    if (!is_named && fs::is_directory(path)) {
      read_folder(path);
    } else {
      read_file(path == "-" ? "/dev/stdin" : path, is_named ? source.substr(0, sign) : "");
    }
  }
}

void GivenInputs::read_file(const fs::path& file, const std::string& name) {
  check(!fs::is_other(file) || fs::is_fifo(file), "cannot read '{}': it is neither a file nor a pipe",
        file.string());
  // A pipe can be read only once, and from its start.
  const bool is_pipe = fs::is_fifo(file);
  std::string bytes = is_pipe ? read_whole_file(file) : first_bytes(file);
  const auto naming_the_file = [&] { return fmt::format("cannot read '{}'", file.string()); };
  if (bytes.starts_with(npy_start)) {
    arrays_.push_back(
        {file, name, "",
         is_pipe ? in_context(naming_the_file, [&] { return parse_npy(bytes); }) : read_npy(file)});
  } else if (bytes.starts_with(zip_start)) {
    NpzReader reader = is_pipe ? NpzReader(file, std::move(bytes)) : NpzReader(file);
    if (name.empty()) return archives_.push_back({file, std::move(reader)});
    const Texts held = reader.names();
    check(held.size() == 1 || std::ranges::count(held, name) != 0, "'{}' has no array '{}'; it has {}",
          file.string(), name, held);
    arrays_.push_back({file, name, "", reader.array(held.size() == 1 ? held[0] : name)});
  } else {
    if (!is_pipe) bytes = read_whole_file(file);
    auto [own_name, tensor] = in_context(naming_the_file, [&] { return read_tensor_proto(bytes, file); });
    arrays_.push_back({file, name, std::move(own_name), std::move(tensor)});
  }
}

void GivenInputs::read_folder(const fs::path& folder) {
  check(folder_.empty(), "a run takes one test_data_set folder, but '{}' and '{}' are given",
        folder_.string(), folder.string());
  folder_ = folder;
  for (const auto& [stem, arrays] :
       {std::pair("input", &folder_inputs_), std::pair("output", &folder_outputs_)}) {
    // Every file counts, so that a gap in the numbers cannot leave an output unchecked.
    for (const fs::path& file : fs::directory_iterator(folder)) {
      const std::string name = file.filename();
      if (size_t place = 0; RE2::FullMatch(name, fmt::format(R"({}_(\d+)\.pb)", stem), &place))
        (*arrays)[place] = {file, read_whole_file(file)};
    }
  }
  check(!folder_inputs_.empty() || !folder_outputs_.empty(),
        "'{}' is not a test_data_set folder: it has no input_0.pb and no output_0.pb", folder.string());
}

Inputs GivenInputs::by_name_or_place(const TestFiles& files, const std::vector<TensorInfo>& ports) {
  Inputs tensors;
  for (const auto& [place, file] : files) {
    in_context([&] { return fmt::format("cannot read '{}'", file.path.string()); },
               [&] {
                 auto [name, tensor] = read_value_proto(
                     file.bytes, file.path, place < ports.size() ? ports[place].dtype : DType::float32);
                 if (!has_port(ports, name)) {
                   check(place < ports.size(), "its name and its number match none of {}", port_names(ports));
                   name = ports[place].name;
                 }
                 check(tensors.emplace(name, tensor).second, "'{}' is given twice", name);
               });
  }
  return tensors;
}

Inputs GivenInputs::named() const {
  Inputs arrays;
  for (const Array& array : arrays_) {
    if (!array.typed_name.empty()) arrays[array.typed_name] = array.tensor;
  }
  return arrays;
}

Inputs GivenInputs::inputs_of(const Model& model) const {
  const std::vector<TensorInfo>& ports = model.inputs();
  Inputs inputs = by_name_or_place(folder_inputs_, ports);
  const auto give = [&](const std::string& name, const Tensor& tensor) {
    check(inputs.emplace(name, tensor).second, "'{}' is given twice", name);
  };
  for (const Array& array : arrays_) {
    const bool has_name = !array.typed_name.empty() || has_port(ports, array.own_name);
    check(has_name || ports.size() == 1, "the model's inputs are {0}, so say which one '{1}' is: NAME={1}",
          port_names(ports), array.file.string());
    give(!has_name                  ? ports[0].name
         : array.typed_name.empty() ? array.own_name
                                    : array.typed_name,
         array.tensor);
  }
  for (const auto& [file, reader] : archives_) {
    Texts held = reader.names();
    if (held.size() == 1 && ports.size() == 1 && !has_port(ports, held[0])) {
      give(ports[0].name, reader.array(held[0]));
      continue;
    }
    const size_t used = std::erase_if(held, [&](const std::string& name) {
      if (has_port(ports, name)) give(name, reader.array(name));
      return has_port(ports, name);
    });
    check(used > 0, "'{}' has the arrays {}, but the model's inputs are {}", file.string(), held,
          port_names(ports));
    if (!held.empty())
      print_note(fmt::format("The model has no input for the arrays {} of '{}'.", held, file.string()));
  }
  for (const TensorInfo& port : ports) resolve_stand_ins(inputs, port.name, port.dtype);
  return inputs;
}

Inputs GivenInputs::expected_outputs_of(const Model& model) const {
  return by_name_or_place(folder_outputs_, model.outputs());
}

}  // namespace actorflow::cli
