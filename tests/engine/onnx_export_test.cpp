#include <catch2/catch_test_macros.hpp>

#include "api/engine.hpp"
#include "engine/onnx/onnx.hpp"
#include "engine/passes/passes.hpp"
#include "engine/tensor/cast.hpp"
#include "harness/scratch_folder.hpp"
#include "harness/tensors.hpp"

namespace actorflow::test {
namespace {

TEST_CASE("a model that is too large for one file is saved with external data") {
  const Tensor first = noise({33, 1001}), second = noise({1001, 5}), bias = noise({5});
  GraphBuilder builder;
  const Wire hidden =
      builder.op("MatMul", {builder.input("x", DType::float32, {2, 33}), builder.constant(first)});
  builder.output("y", builder.op("Add", {builder.op("MatMul", {hidden, builder.constant(second)}),
                                         builder.constant(bias)}));
  OnnxModel model{builder.graph(), 24};
  infer_shapes(model.graph);

  const ScratchFolder folder;
  const int64_t whole_bytes = std::ssize(export_onnx(model));
  save_onnx(model, folder / "whole.onnx", OutputKind::model, whole_bytes + 1000);
  CHECK(!exists(folder / "whole.onnx.data"));
  save_onnx(model, folder / "split.onnx", OutputKind::model, whole_bytes - 1);
  CHECK(file_size(folder / "split.onnx") < 1000);

  const Engine engine;
  const Inputs inputs{{"x", noise({2, 33})}};
  check_close(engine.load(folder / "split.onnx").run(inputs)["y"], engine.load(builder).run(inputs)["y"], 0);
}

TEST_CASE("4-bit tensors are saved two to a byte, inside the file or beside it") {
  std::vector<int64_t> levels(4097);
  for (size_t i = 0; i < levels.size(); ++i) levels[i] = static_cast<int64_t>(i * 7 % 16) - 8;
  GraphBuilder builder;
  builder.output("y", builder.op("Identity", {builder.constant(cast(Tensor::list(levels), DType::int4))}));
  OnnxModel model{builder.graph(), 24};
  infer_shapes(model.graph);

  const ScratchFolder folder;
  save_onnx(model, folder / "whole.onnx", OutputKind::model);
  save_onnx(model, folder / "split.onnx", OutputKind::model, 1000);
  CHECK(file_size(folder / "split.onnx.data") == 2049);
  const Engine engine;
  for (const char* name : {"whole.onnx", "split.onnx"})
    CHECK(to_integers(engine.load(folder / name).run({})["y"]) == levels);
}

}  // namespace
}  // namespace actorflow::test
