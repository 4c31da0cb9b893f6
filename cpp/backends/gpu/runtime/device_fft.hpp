// Three-dimensional transforms of real meshes, by cuFFT, which is opened when the first is needed.
#pragma once

#include <array>
#include <map>

#include "backends/gpu/runtime/device.hpp"

namespace freshet::cuda {

class DeviceFft {
 public:
  // The points along each axis, and then the number of meshes, which follow each other.
  using Shape = std::array<int, 4>;

  // It looks for cuFFT where pip puts it beside these NVRTC libraries, and then among the system's.
  DeviceFft(std::vector<std::string> nvrtc_paths, bool float64);
  ~DeviceFft();

  bool is_installed();
  // Only these shapes may be transformed until the next call, which outdates any recording. The stream must be idle.
  void plan(const std::vector<Shape>& shapes);
  // Neither is normalised, and the second destroys its input.
  void forward(const Stream& stream, const Shape& shape, void* mesh, void* transform) const;
  void backward(const Stream& stream, const Shape& shape, void* transform, void* mesh) const;

  void release();
  size_t memory() const { return work_area_.bytes(); }

 private:
  struct Cufft;
  struct Plan;
  void run(const Stream& stream, const Shape& shape, bool backward, void* from, void* to) const;

  std::vector<std::string> nvrtc_paths_;
  bool float64_;
  std::unique_ptr<Cufft> cufft_;
  std::map<Shape, std::array<std::unique_ptr<Plan>, 2>> plans_;
  DeviceArray<char> work_area_;
};

}  // namespace freshet::cuda
