#pragma once

#include <optional>
#include <string>
#include <vector>

namespace freshet_lammps {

enum class Device { kAuto, kCpu, kCuda };
enum class Dtype { kAuto, kFloat32, kFloat64 };

struct EngineSettings {
  Device device = Device::kAuto;
  std::optional<int> gpu;
  std::optional<int> threads;

  bool operator==(const EngineSettings& other) const {
    return device == other.device && gpu == other.gpu && threads == other.threads;
  }
};

// What, besides its source, decides a model's content.
struct ModelSettings {
  std::optional<std::string> head, dispersion, xc;

  // As `freshet convert` takes them: --head=NAME, and so on.
  std::vector<std::string> options() const;
};

// The arguments of `pair_style freshet`.
struct Settings {
  EngineSettings engine;
  Dtype dtype = Dtype::kAuto;
  ModelSettings model;
};

Settings parse_settings(const std::vector<std::string>& words);

// The arguments of `pair_coeff`.
struct Coefficients {
  std::vector<std::string> models;
  std::vector<std::string> symbols;  // one for each atom type, or none
};

Coefficients parse_coefficients(const std::vector<std::string>& words, int types);

// Empty unless `word` is a few digits.
std::optional<int> whole_number(const std::string& word);

}  // namespace freshet_lammps
