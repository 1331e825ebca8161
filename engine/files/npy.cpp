#include "engine/files/npy.hpp"

#include <re2/re2.h>

#include <algorithm>

#include "engine/check.hpp"
#include "engine/files/file.hpp"
#include "engine/files/mapping.hpp"
#include "engine/files/npy_format.hpp"
#include "engine/tensor/convert.hpp"
#include "engine/tensor/strided.hpp"

namespace actorflow {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr int64_t header_alignment = 64;

// Such as `f4`. The first letter of each of our names is NumPy's code for its kind.
std::string type_code(DType dtype) { return fmt::format("{}{}", format_as(dtype)[0], size_of(dtype)); }

struct Header {
  DType dtype = DType::float32;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  int64_t offset = 0;
};

DType parse_dtype(const std::string& code) {
  for (size_t index = 0; index <= static_cast<size_t>(DType::boolean); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (dtype != DType::bfloat16 && type_code(dtype) == code) return dtype;
  }
  fail("its dtype '{}' is not a number or a bool that actorflow has", code);
}

Header parse_header(const std::string& text) {
  static const RE2 descr(R"(['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]*)['"])");
  static const RE2 fortran(R"(['"]fortran_order['"]\s*:\s*(True|False))");
  static const RE2 shape(R"(['"]shape['"]\s*:\s*\(([\d\s,L]*)\))");
  static const RE2 number(R"((\d+))");
  std::string endianness, code, order, sizes;
  check(RE2::PartialMatch(text, descr, &endianness, &code) && RE2::PartialMatch(text, fortran, &order) &&
            RE2::PartialMatch(text, shape, &sizes),
        "its header does not describe a plain array");
  Header header{parse_dtype(code), {}, endianness == ">", order == "True"};
  std::string_view rest = sizes;
  for (double size = 0; RE2::FindAndConsume(&rest, number, &size);) {
    header.shape.push_back(static_cast<int64_t>(std::min(size, 0x1p62)));
  }
  return header;
}

Tensor from_fortran_order(const Tensor& stored) {
  Strides strides = row_major_strides({stored.shape().rbegin(), stored.shape().rend()});
  std::ranges::reverse(strides);
  Tensor tensor(stored.dtype(), stored.shape());
  copy_strided(tensor.bytes(), row_major_strides(tensor.shape()), stored.bytes(), strides, tensor.shape(),
               size_of(tensor.dtype()));
  return tensor;
}

Header read_header(const ReadBytes& read, int64_t size) {
  int64_t offset = 0;
  const auto read_text = [&](int64_t length) {
    check((offset += length) <= size, "it is truncated");
    std::string text(length, '\0');
    read(std::as_writable_bytes(std::span(text)));
    return text;
  };
  check(size >= 10 && read_text(std::ssize(magic)) == magic, "it is not an NPY file");
  uint32_t length = 0;
  std::ranges::copy(read_text(read_text(2)[0] == 1 ? 2 : 4), reinterpret_cast<char*>(&length));
  Header header = parse_header(read_text(length));
  header.offset = offset;
  check(stored_bytes({header.dtype, {}}, header.shape) <= size - offset, "it is truncated");
  return header;
}

Tensor read_elements(const ReadBytes& read, const Header& header) {
  const Tensor tensor(header.dtype, header.shape);
  read({tensor.bytes(), static_cast<size_t>(tensor.byte_size())});
  if (header.big_endian) {
    const int64_t size = size_of(header.dtype);
    for (int64_t at = 0; at < tensor.byte_size(); at += size)
      std::reverse(tensor.bytes() + at, tensor.bytes() + at + size);
  }
  return header.fortran_order ? from_fortran_order(tensor) : tensor;
}

Tensor read_file(const std::filesystem::path& path, int64_t min_mapped_bytes) {
  File file = File::open(path);
  const ReadBytes read = [&](std::span<std::byte> bytes) { file.read(bytes); };
  const Header header = in_context([&] { return fmt::format("cannot read '{}'", path.string()); },
                                   [&] { return read_header(read, file.size()); });
  const Form form{header.dtype, {}};
  const bool is_plain =
      !header.big_endian && !header.fortran_order && header.offset % size_of(form.dtype) == 0;
  return is_plain && stored_bytes(form, header.shape) >= min_mapped_bytes
             ? map_tensor(path, header.offset, form, header.shape)
             : read_elements(read, header);
}

}  // namespace

Tensor read_npy_stream(const ReadBytes& read, int64_t size) {
  return read_elements(read, read_header(read, size));
}

Tensor read_npy(const std::filesystem::path& path) { return read_file(path, max_tensor_bytes + 1); }

Tensor map_npy(const std::filesystem::path& path) { return read_file(path, int64_t{16} << 20); }

std::string npy_header(const Tensor& tensor) {
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(tensor.dtype()) == 1 ? '|' : '<', type_code(tensor.dtype()),
                                 fmt::join(tensor.shape(), ", "), tensor.rank() == 1 ? "," : "");
  constexpr int64_t prefix = magic.size() + 4;
  text.resize(round_up(prefix + std::ssize(text) + 1, header_alignment) - prefix, ' ');
  text.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(text.size() & 0xff),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(magic) + version_and_length + text;
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor, OutputKind kind) {
  const Tensor plain =
      convert(tensor, {tensor.dtype() == DType::bfloat16 ? DType::float32 : tensor.dtype(), {}});
  OutputFile file(path, kind);
  file.write(npy_header(plain));
  file.write({plain.bytes(), static_cast<size_t>(plain.byte_size())});
  file.publish();
}

}  // namespace actorflow
