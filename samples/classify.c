// Classifies a handwritten digit through the C interface. Build and run it against an installed actorflow:
//
//   cc classify.c $(pkg-config --cflags --libs actorflow) -o classify && ./classify digits/digits.onnx
#include <actorflow/actorflow.h>
#include <stdio.h>
#include <stdlib.h>

enum { side = 8 };

static const char* const drawing[side] = {
    "  ####  ",  //
    "  #  ## ",  //
    "     ## ",  //
    "  ######",  //
    "   ###  ",  //
    "   ##   ",  //
    "   #    ",  //
    "  ##    ",  //
};

static void check(ActorflowStatus status) {
  if (status == ACTORFLOW_OK) return;
  fprintf(stderr, "classify: %s\n", actorflow_last_error());
  exit(EXIT_FAILURE);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: classify digits.onnx\n");
    return EXIT_FAILURE;
  }
  ActorflowEngine* engine;
  ActorflowModel* model;
  check(actorflow_engine_create(0, &engine));
  check(actorflow_model_load(engine, argv[1], NULL, &model));

  float pixels[side * side];
  for (int at = 0; at < side * side; ++at) pixels[at] = drawing[at / side][at % side] == '#';
  int64_t shape[] = {1, 1, side, side};
  const ActorflowInput image = {
      "image",
      {.data = pixels, .device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape}};

  ActorflowResult* result;
  DLManagedTensorVersioned* logits;
  check(actorflow_model_run(model, &image, 1, NULL, &result));
  check(actorflow_result_tensor(result, "logits", &logits));

  const float* scores = logits->dl_tensor.data;
  int best = 0;
  for (int digit = 1; digit < logits->dl_tensor.shape[1]; ++digit) {
    if (scores[digit] > scores[best]) best = digit;
  }
  printf("It is a %d.\n", best);

  logits->deleter(logits);
  actorflow_result_release(result);
  actorflow_model_release(model);
  actorflow_engine_release(engine);
  return EXIT_SUCCESS;
}
