#include "engine/files/mapping.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "engine/files/output.hpp"
#include "engine/tensor/convert.hpp"
#include "harness/scratch_folder.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {

TEST_CASE("a mapped tensor converts in slabs as it does whole") {
  const Layout layout = GENERATE(Layout(), Layout::nhwc(), Layout::nc1hwc0(), Layout::fractal_z(),
                                 Layout::fractal_nz(4), Layout({1, 2, 3, 0}, {{0, 4}, {1, 8}, {0, 2}}));
  const Form form{GENERATE(DType::float32, DType::float16), layout};
  const int64_t slab_bytes = GENERATE(100, 5000, 1 << 20);
  CAPTURE(format_as(form), slab_bytes);

  const Tensor original = noise({37, 19, 3, 2}, 1);
  const ScratchFolder folder;
  const std::string head(12, ' '),
      data(reinterpret_cast<const char*>(original.bytes()), original.byte_size());
  write_whole_file(folder / "weights", head + data);
  const Tensor mapped = map_tensor(folder / "weights", std::ssize(head), original.form(), original.shape());

  const Tensor converted(form, original.shape());
  convert_in_slabs(converted, mapped, slab_bytes);
  CHECK(identical(converted, convert(original, form)));
  CHECK(identical(mapped, original));
}

}  // namespace actorflow::test
