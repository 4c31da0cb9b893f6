#pragma once

#include <sstream>
#include <stdexcept>

namespace freshet_lammps {

// A cause and a remedy. The pair style turns it into a LAMMPS error.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Refusal(text(parts...));
}

}  // namespace freshet_lammps
