#pragma once

#include <CLI/App.hpp>

#include "engine/train/parallel_layout.hpp"

namespace actorflow::cli {

/// Adds the flags that spread a training job over ranks, and returns their group. Parsing fills in `layout`.
const CLI::App& add_layout_flags(CLI::App& command, ParallelLayout& layout);

}  // namespace actorflow::cli
