#pragma once

#include "engine/dump/config.hpp"

namespace actorflow {

/// The dump that was asked for, or else the one that the environment configures, if any.
inline std::shared_ptr<const DumpOptions> dump_or_default(std::shared_ptr<const DumpOptions> dump) {
  if (dump || default_dump_config().empty()) return dump;
  return std::make_shared<const DumpOptions>(read_dump_config(default_dump_config()));
}

}  // namespace actorflow
