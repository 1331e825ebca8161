#include "engine/module.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "engine/check.hpp"

namespace actorflow {

void* module_symbol(const std::string& name, const char* symbol) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&module_symbol), &self);
  const auto path = std::filesystem::path(self.dli_fname).replace_filename("lib" + name + ".so");
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* found = module == nullptr ? nullptr : dlsym(module, symbol);
  if (found == nullptr)
    fail<Unsupported>("the module {} cannot be loaded: {}", name,
                      dlerror());  // NOLINT(concurrency-mt-unsafe)
  return found;
}

}  // namespace actorflow
