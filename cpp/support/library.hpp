#pragma once

#include <dlfcn.h>

#include <string>

#include "support/error.hpp"

namespace freshet::cuda {

// A shared library opened at run time, so that one build serves machines with and without CUDA. It is never closed.
class Library {
 public:
  explicit Library(const std::string& path) : path_(path), handle_(dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  // Converts to the type of function pointer that it initialises.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  Symbol operator[](const char* name) const {
    void* address = dlsym(handle_, name);
    if (!address) fail(FRESHET_BAD_DEVICE, path_, " lacks ", name, ". Upgrade it to CUDA 12 or later.");
    return {address};
  }

 private:
  std::string path_;
  void* handle_;
};

}  // namespace freshet::cuda
