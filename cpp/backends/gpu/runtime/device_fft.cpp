#include "backends/gpu/runtime/device_fft.hpp"

#include <algorithm>
#include <filesystem>

namespace freshet::cuda {
namespace {

// A cell that changes, or a batch, comes back to the same sizes. A plan takes milliseconds to make.
constexpr size_t kMostSparePlans = 64;

void check_cufft(int result) {
  constexpr int kAllocationFailed = 2;
  if (result == kAllocationFailed) throw std::bad_alloc();
  if (result != 0) {
    fail(FRESHET_BAD_DEVICE, "cuFFT failed with error ", result, ". Check that it suits the driver and that the GPU ",
         "has free memory, or use the device 'cpu'.");
  }
}

}  // namespace

struct DeviceFft::Cufft {
  Library library;
  bool float64;
  int (*create)(int*) = library["cufftCreate"];
  int (*destroy)(int) = library["cufftDestroy"];
  int (*set_auto_allocation)(int, int) = library["cufftSetAutoAllocation"];
  int (*make_plan)(int, int, long long*, long long*, long long, long long, long long*, long long, long long, int,
                   long long, size_t*) = library["cufftMakePlanMany64"];
  int (*set_work_area)(int, void*) = library["cufftSetWorkArea"];
  int (*set_stream)(int, Handle) = library["cufftSetStream"];
  int (*forward)(int, void*, void*) = library[float64 ? "cufftExecD2Z" : "cufftExecR2C"];
  int (*backward)(int, void*, void*) = library[float64 ? "cufftExecZ2D" : "cufftExecC2R"];
};

struct DeviceFft::Plan {
  const Cufft& cufft;
  int handle = 0;
  size_t work_bytes = 0;

  explicit Plan(const Cufft& cufft) : cufft(cufft) { check_cufft(cufft.create(&handle)); }
  Plan(const Plan&) = delete;
  ~Plan() { cufft.destroy(handle); }

  void make(const Shape& shape, bool backward) {
    constexpr int kRealToComplex = 0x2a, kComplexToReal = 0x2c, kDoublePrecision = 0x40;
    const int type = (backward ? kComplexToReal : kRealToComplex) + (cufft.float64 ? kDoublePrecision : 0);
    long long sizes[] = {shape[0], shape[1], shape[2]};
    check_cufft(cufft.set_auto_allocation(handle, 0));
    check_cufft(cufft.make_plan(handle, 3, sizes, nullptr, 1, 0, nullptr, 1, 0, type, shape[3], &work_bytes));
  }
};

DeviceFft::DeviceFft(std::vector<std::string> nvrtc_paths, bool float64)
    : nvrtc_paths_(std::move(nvrtc_paths)), float64_(float64) {}

DeviceFft::~DeviceFft() = default;

bool DeviceFft::is_installed() {
  if (cufft_) return true;
  // cuFFT 11 belongs to CUDA 12, and cuFFT 12 to CUDA 13.
  const bool has_cuda_13 = driver_major_version() >= 13;
  std::vector<std::filesystem::path> paths;
  for (const std::filesystem::path nvrtc : nvrtc_paths_) {
    paths.push_back(nvrtc.parent_path() / "../../cufft/lib/libcufft.so.11");
    if (has_cuda_13) paths.push_back(nvrtc.parent_path() / "libcufft.so.12");
  }
  if (has_cuda_13) paths.emplace_back("libcufft.so.12");
  paths.emplace_back("libcufft.so.11");
  for (const std::filesystem::path& path : paths) {
    if (const Library library(path); library) cufft_.reset(new Cufft{library, float64_});
    if (cufft_) break;
  }
  return cufft_ != nullptr;
}

void DeviceFft::plan(const std::vector<Shape>& shapes) {
  if (plans_.size() > shapes.size() + kMostSparePlans) plans_.clear();
  for (const Shape& shape : shapes) {
    for (const bool backward : {false, true}) {
      std::unique_ptr<Plan>& kept = plans_[shape][backward];
      if (!kept) {
        auto plan = std::make_unique<Plan>(*cufft_);
        plan->make(shape, backward);
        kept = std::move(plan);
      }
      work_area_.grow(std::max<size_t>(kept->work_bytes, 1));
    }
  }
}

void DeviceFft::run(const Stream& stream, const Shape& shape, bool backward, void* from, void* to) const {
  const int handle = plans_.at(shape)[backward]->handle;
  check_cufft(cufft_->set_work_area(handle, work_area_.data()));
  check_cufft(cufft_->set_stream(handle, stream.handle()));
  check_cufft((backward ? cufft_->backward : cufft_->forward)(handle, from, to));
}

void DeviceFft::forward(const Stream& stream, const Shape& shape, void* mesh, void* transform) const {
  run(stream, shape, false, mesh, transform);
}

void DeviceFft::backward(const Stream& stream, const Shape& shape, void* transform, void* mesh) const {
  run(stream, shape, true, transform, mesh);
}

void DeviceFft::release() {
  plans_.clear();
  free_arrays(work_area_);
}

}  // namespace freshet::cuda
