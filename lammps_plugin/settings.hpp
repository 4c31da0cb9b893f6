#pragma once

#include <optional>
#include <string>
#include <vector>

namespace freshet_lammps {

enum class Device { kAuto, kCpu, kCuda };

struct EngineSettings {
  Device device = Device::kAuto;
  std::optional<int> gpu;
  bool float64 = false;
  std::optional<int> threads;

  bool operator==(const EngineSettings& other) const {
    return device == other.device && gpu == other.gpu && float64 == other.float64 && threads == other.threads;
  }
};

// The arguments of `pair_style freshet`.
struct Settings {
  EngineSettings engine;
  std::optional<std::string> head;
};

Settings parse_settings(const std::vector<std::string>& words);

// Empty unless `word` is a few digits.
std::optional<int> whole_number(const std::string& word);

}  // namespace freshet_lammps
