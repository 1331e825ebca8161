// Everything that a program needs.
#pragma once

#include "api/benchmark.hpp"
#include "api/engine.hpp"
#include "api/graph_builder.hpp"
#include "api/model.hpp"
#include "api/profiler.hpp"
#include "api/trainer.hpp"
#include "engine/dump/diff.hpp"
#include "engine/dump/options.hpp"
#include "engine/error.hpp"
#include "engine/files/npy.hpp"
#include "engine/kernels/kernel.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/trace/merge.hpp"
#include "engine/trace/trace.hpp"
