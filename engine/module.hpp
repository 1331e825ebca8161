#pragma once

#include <string>

namespace actorflow {

/// Loads `libNAME.so` from beside this library, for the life of the process, and finds a symbol in it. Fails
/// with the loader's reason.
void* module_symbol(const std::string& name, const char* symbol);

template <class Function>
Function* module_entry(const std::string& name, const char* symbol) {
  return reinterpret_cast<Function*>(module_symbol(name, symbol));
}

}  // namespace actorflow
