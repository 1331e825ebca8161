#pragma once

#include <cfenv>

namespace actorflow {

/// While it lives, this thread rounds to nearest, keeps subnormals and traps on nothing. A caller may have
/// set another mode, as `torch.set_flush_denormal` does, and a new thread inherits its creator's.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    fegetmode(&before_);
    fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { fesetmode(&before_); }

 private:
  femode_t before_{};
};

}  // namespace actorflow
