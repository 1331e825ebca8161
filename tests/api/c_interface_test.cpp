#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "api/actorflow.h"
#include "api/engine.hpp"

namespace actorflow {
namespace {

using Catch::Matchers::ContainsSubstring;

// A model and its latest result, through the C interface.
struct CSession {
  explicit CSession(const GraphBuilder& builder, const char* options = nullptr) {
    ActorflowEngine* engine = nullptr;
    REQUIRE(actorflow_engine_create(1, &engine) == ACTORFLOW_OK);
    const std::string onnx = builder.to_onnx();
    loaded = actorflow_model_load_bytes(engine, onnx.data(), onnx.size(), options, &model);
    actorflow_engine_release(engine);
  }
  CSession(const CSession&) = delete;
  ~CSession() {
    actorflow_model_release(model);
    actorflow_result_release(result);
  }

  ActorflowStatus run(const std::vector<ActorflowInput>& inputs,
                      const ActorflowRunOptions* options = nullptr) {
    actorflow_result_release(result);
    return actorflow_model_run(model, inputs.data(), inputs.size(), options, &result);
  }

  std::shared_ptr<DLManagedTensorVersioned> tensor(const char* name) const {
    DLManagedTensorVersioned* managed = nullptr;
    REQUIRE(actorflow_result_tensor(result, name, &managed) == ACTORFLOW_OK);
    return {managed, managed->deleter};
  }

  ActorflowStatus loaded;
  ActorflowModel* model = nullptr;
  ActorflowResult* result = nullptr;
};

GraphBuilder negation_and_magnitude() {
  GraphBuilder b;
  const Wire x = b.input("x", DType::float32, {any_size, 2});
  b.output("minus", b.op("Neg", {x}));
  b.output("size", b.op("Abs", {x}));
  return b;
}

std::vector<float> floats_in(const DLTensor& tensor) {
  const auto* first = static_cast<const float*>(tensor.data);
  return {first, first + tensor.shape[0] * tensor.shape[1]};
}

struct CMatrix {
  ActorflowInput input() { return {"x", {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data()}}; }

  std::vector<float> values{1, 2, 3, 4, 5};
  std::vector<int64_t> shape{2, 2};
};

}  // namespace

TEST_CASE("C sees a model's ports, as its options leave them") {
  const CSession open(negation_and_magnitude()),
      fixed(negation_and_magnitude(), R"({"shapes": {"x": [3, 2]}})");
  CHECK(actorflow_model_input_count(open.model) == 1);
  CHECK(actorflow_model_output_count(open.model) == 2);
  CHECK(actorflow_model_output(open.model, 2) == nullptr);
  const ActorflowPort& x = *actorflow_model_input(open.model, 0);
  CHECK(std::tuple(std::string(x.name), std::string(x.type), x.dtype.code, x.ndim, x.shape[0], x.shape[1]) ==
        std::tuple("x", "tensor(float)", kDLFloat, 2, -1, 2));
  CHECK(actorflow_model_output(fixed.model, 1)->shape[0] == 3);
  CHECK(actorflow_model_metadata(open.model, "nothing") == nullptr);
  CHECK_THAT(actorflow_model_info(open.model), ContainsSubstring("\"Neg\": 1"));
}

TEST_CASE("C reads strides and offsets, and its tensors outlive their model") {
  std::shared_ptr<DLManagedTensorVersioned> minus;
  {
    CSession session(negation_and_magnitude());
    CMatrix x;
    std::vector<int64_t> strides{1, 2};
    ActorflowInput turned = x.input();
    turned.tensor.strides = strides.data();
    turned.tensor.byte_offset = sizeof(float);
    REQUIRE(session.run({turned}) == ACTORFLOW_OK);
    minus = session.tensor("minus");

    const char* wanted = "size";
    const ActorflowRunOptions options{.outputs = &wanted, .output_count = 1};
    REQUIRE(session.run({x.input()}, &options) == ACTORFLOW_OK);
    CHECK(actorflow_result_count(session.result) == 1);
    CHECK(actorflow_result_name(session.result, 0) == std::string("size"));
  }
  CHECK(floats_in(minus->dl_tensor) == std::vector<float>{-2, -4, -3, -5});
}

TEST_CASE("C passes strings as pointers, and a sequence as its tensors") {
  GraphBuilder b;
  const Wire x = b.input("x", DType::string, {any_size});
  b.output("twice", b.op("SequenceConstruct", {x, x}));
  CSession session(b);
  std::vector<const char*> words{"", "zwölf"};
  int64_t count = 2;
  REQUIRE(
      session.run(
          {{"x", {static_cast<void*>(words.data()), {kDLCPU, 0}, 1, {kDLOpaqueHandle, 64, 1}, &count}}}) ==
      ACTORFLOW_OK);
  CHECK(actorflow_result_count(session.result) == 2);
  const auto second = session.tensor("twice.1");
  const auto* texts = static_cast<const char* const*>(second->dl_tensor.data);
  CHECK(Texts(texts, texts + 2) == Texts{"", "zwölf"});
}

TEST_CASE("C gets a status and a message for each failure") {
  const auto fails_with = [](ActorflowStatus status, const char* cause,
                             ActorflowStatus expected = ACTORFLOW_ERROR) {
    CHECK(status == expected);
    CHECK_THAT(actorflow_last_error(), ContainsSubstring(cause));
  };
  for (const auto& [options, cause] :
       {std::pair("{", "not JSON"), std::pair(R"({"lane": 1})", "'lane'"),
        std::pair(R"({"seed": -1})", "'seed'"), std::pair(R"({"lanes": 1.5})", "'lanes'"),
        std::pair(R"({"precision": "fp8"})", "fp8")})
    fails_with(CSession(negation_and_magnitude(), options).loaded, cause);

  CSession session(negation_and_magnitude());
  CMatrix x;
  const auto changed = [&](const auto& change) {
    ActorflowInput input = x.input();
    change(input.tensor);
    return session.run({input});
  };
  fails_with(session.run({}), "'x' is missing");
  fails_with(session.run({x.input(), x.input()}), "twice");
  fails_with(changed([](DLTensor& t) { t.data = nullptr; }), "no data");
  fails_with(changed([](DLTensor& t) { t.shape = nullptr; }), "no shape");
  fails_with(changed([](DLTensor& t) { t.dtype.code = kDLInt; }), "int32");
  fails_with(changed([](DLTensor& t) { t.dtype.lanes = 4; }), "lanes", ACTORFLOW_UNSUPPORTED);
  CHECK(session.result == nullptr);
  fails_with(actorflow_model_run(nullptr, nullptr, 0, nullptr, &session.result), "the model is NULL");

  ActorflowCancellation* cancellation = nullptr;
  REQUIRE(actorflow_cancellation_create(&cancellation) == ACTORFLOW_OK);
  actorflow_cancel(cancellation);
  const ActorflowRunOptions options{.cancellation = cancellation};
  fails_with(session.run({x.input()}, &options), "cancelled", ACTORFLOW_CANCELLED);
  actorflow_cancellation_release(cancellation);

  REQUIRE(session.run({x.input()}) == ACTORFLOW_OK);
  DLManagedTensorVersioned* tensor = nullptr;
  fails_with(actorflow_result_tensor(session.result, "plus", &tensor), "minus");
}

}  // namespace actorflow
