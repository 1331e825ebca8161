// actorflow's C interface. Tensors are DLPack's. One of strings has the dtype {kDLOpaqueHandle, 64, 1},
// and its elements are `const char*`, in UTF-8.
//
// A function that can fail returns a status, and on failure sets the handle that it would have given to NULL.
// Engines, models and results are thread-safe, and may be released in any order. Releasing NULL does nothing.
#pragma once

// NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C.
#include <stddef.h>
#include <stdint.h>

#include "dlpack/dlpack.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ActorflowStatus {
  ACTORFLOW_OK = 0,
  /// Any failure that is none of the others.
  ACTORFLOW_ERROR = 1,
  /// A valid model that needs an operator or a type which the engine does not have.
  ACTORFLOW_UNSUPPORTED = 2,
  /// A run that was cancelled, or passed its timeout.
  ACTORFLOW_CANCELLED = 3,
  /// A run that was refused because the model's queue is full.
  ACTORFLOW_BUSY = 4,
} ActorflowStatus;

/// The message of this thread's latest failure, or "". It is valid until this thread's next failure.
const char* actorflow_last_error(void);

/// Such as "0.2.0".
const char* actorflow_version(void);

/// One pool of threads, for any number of models and callers.
typedef struct ActorflowEngine ActorflowEngine;

/// With 0 threads, it uses the cores that the process may use.
ActorflowStatus actorflow_engine_create(int threads, ActorflowEngine** engine);
void actorflow_engine_release(ActorflowEngine* engine);

/// A planned model. It keeps its engine alive.
typedef struct ActorflowModel ActorflowModel;

/// `options` is NULL, or a JSON object with the keywords of Python's `Engine.load`, such as
/// `{"precision": "bf16", "shapes": {"batch_size": 8}}`.
ActorflowStatus actorflow_model_load(const ActorflowEngine* engine, const char* path, const char* options,
                                     ActorflowModel** model);
ActorflowStatus actorflow_model_load_bytes(const ActorflowEngine* engine, const void* onnx, size_t size,
                                           const char* options, ActorflowModel** model);
void actorflow_model_release(ActorflowModel* model);

/// An input or an output. Its pointers are valid for as long as its model is.
typedef struct ActorflowPort {
  const char* name;
  /// As ONNX spells it, such as "tensor(float)".
  const char* type;
  /// Of a tensor's elements. All zeros for anything else.
  DLDataType dtype;
  /// -1 where not even the rank is known.
  int32_t ndim;
  /// An open size is -1.
  const int64_t* shape;
  /// For each axis, its name, such as "batch_size", or "".
  const char* const* size_names;
} ActorflowPort;

size_t actorflow_model_input_count(const ActorflowModel* model);
size_t actorflow_model_output_count(const ActorflowModel* model);
/// NULL past the last one.
const ActorflowPort* actorflow_model_input(const ActorflowModel* model, size_t index);
const ActorflowPort* actorflow_model_output(const ActorflowModel* model, size_t index);

/// One of the file's `metadata_props`, or NULL if it has no such key. Valid for as long as the model is.
const char* actorflow_model_metadata(const ActorflowModel* model, const char* key);
/// All that `actorflow inspect --json` prints. Valid for as long as the model is.
const char* actorflow_model_info(const ActorflowModel* model);

/// Stops the runs that are given it, before their next node.
typedef struct ActorflowCancellation ActorflowCancellation;

ActorflowStatus actorflow_cancellation_create(ActorflowCancellation** cancellation);
/// Safe from any thread, and from a signal handler.
void actorflow_cancel(ActorflowCancellation* cancellation);
void actorflow_cancellation_release(ActorflowCancellation* cancellation);

/// All zeros are the defaults.
typedef struct ActorflowRunOptions {
  /// The names of the outputs to compute. With none, all the model's.
  const char* const* outputs;
  size_t output_count;
  /// With 0, there is no limit.
  double timeout_seconds;
  const ActorflowCancellation* cancellation;
  /// When the model's queue is full: 0 waits for room, and 1 fails with ACTORFLOW_BUSY.
  int fails_when_full;
} ActorflowRunOptions;

typedef struct ActorflowInput {
  const char* name;
  /// It is read in place if it is contiguous and aligned, so leave it alone until the run returns.
  DLTensor tensor;
} ActorflowInput;

/// A run's outputs. They stay valid after later runs.
typedef struct ActorflowResult ActorflowResult;

/// `options` may be NULL.
ActorflowStatus actorflow_model_run(const ActorflowModel* model, const ActorflowInput* inputs,
                                    size_t input_count, const ActorflowRunOptions* options,
                                    ActorflowResult** result);
void actorflow_result_release(ActorflowResult* result);

/// A result has a tensor for each output, in order. A sequence is the tensors NAME.0, NAME.1 and so on, and
/// maps are NAME.keys and NAME.values. Inputs are given in the same way.
size_t actorflow_result_count(const ActorflowResult* result);
/// NULL past the last one. Valid for as long as the result is.
const char* actorflow_result_name(const ActorflowResult* result, size_t index);

/// Shares one tensor, which is row-major. It stays valid until you call its `deleter`, whatever else is
/// released.
ActorflowStatus actorflow_result_tensor(const ActorflowResult* result, const char* name,
                                        DLManagedTensorVersioned** tensor);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size)
