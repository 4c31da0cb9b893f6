#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

#include "freshet.h"

namespace freshet {

// Carries a status to the C API, where it stops.
class Error : public std::runtime_error {
 public:
  Error(freshet_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  freshet_status status;
  std::string model_fault;  // see freshet_model_fault
};

// One of the structures that are evaluated together.
class BadStructure : public Error {
 public:
  BadStructure(int index, const std::string& message) : Error(FRESHET_BAD_STRUCTURE, message), index(index) {}
  int index;
};

class OutOfMemory : public Error {
 public:
  OutOfMemory(int64_t atoms_that_fit, const std::string& message)
      : Error(FRESHET_OUT_OF_MEMORY, message), atoms_that_fit(atoms_that_fit) {}
  int64_t atoms_that_fit;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn]] void fail(freshet_status status, const Parts&... parts) {
  throw Error(status, text(parts...));
}

template <class... Parts>
[[noreturn]] void fail_structure(int index, const Parts&... parts) {
  throw BadStructure(index, text(parts...));
}

template <class... Parts>
[[noreturn]] void fail_damaged_model(const Parts&... parts) {
  Error error(FRESHET_BAD_MODEL,
              text("The .freshet file is damaged: ", parts..., ". Copy it again, or convert the model again."));
  error.model_fault = text(parts...);
  throw error;
}

}  // namespace freshet
