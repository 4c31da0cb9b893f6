// Temporary: FRESHET_CONVOLUTION_TUNING="name=value,name=value".
#pragma once

#include <cstdlib>
#include <string>

namespace freshet {

inline int convolution_tuning(const std::string& name, int otherwise) {
  const char* setting = std::getenv("FRESHET_CONVOLUTION_TUNING");
  const std::string all = "," + std::string(setting ? setting : "");
  const size_t at = all.find("," + name + "=");
  return at == all.npos ? otherwise : std::atoi(all.c_str() + at + name.size() + 2);
}

}  // namespace freshet
