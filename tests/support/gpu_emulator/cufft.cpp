// Stands in for cuFFT's transforms of real three-dimensional meshes, with plain sums along each axis.
#include <complex>
#include <deque>
#include <functional>
#include <vector>

extern "C" int cuLaunchHostFunc(void* stream, void (*function)(void*), void* data);

namespace {

constexpr int kInvalidPlan = 1, kInvalidValue = 4;
using Complex = std::complex<double>;

struct Plan {
  long long sizes[3], batch;
  int type = 0;
  void *stream = nullptr, *work_area = nullptr;
};
auto& plans = *new std::deque<Plan>;
// A recording may run them at any later time.
auto& jobs = *new std::deque<std::function<void()>>;

void transform(std::vector<Complex>& values, const long long* sizes, int sign) {
  for (long long axis = 2, stride = 1; axis >= 0; stride *= sizes[axis--]) {
    const long long size = sizes[axis];
    std::vector<Complex> turns, result(values.size());
    for (int i = 0; i < size; ++i) turns.push_back(std::polar(1.0, sign * 2 * M_PI * i / size));
    for (size_t to = 0; to < values.size(); ++to) {
      const long long index = to / stride % size;
      for (long long i = 0, turn = 0; i < size; ++i, turn += index - (turn + index >= size) * size) {
        result[to] += values[to + (i - index) * stride] * turns[turn];
      }
    }
    values = result;
  }
}

template <class T>
void run(const Plan& plan, T* mesh, std::complex<T>* waves, bool forward) {
  const long long length = plan.sizes[2], half = length / 2 + 1, lines = plan.sizes[0] * plan.sizes[1];
  for (int member = 0; member < plan.batch; ++member, mesh += lines * length, waves += lines * half) {
    std::vector<Complex> values(lines * length);
    const auto for_each_wave = [&](auto visit) {
      for (long long i = 0; i < lines * half; ++i) visit(waves[i], values[i / half * length + i % half], i % half);
    };
    if (forward) {
      values.assign(mesh, mesh + values.size());
      transform(values, plan.sizes, -1);
      for_each_wave([](auto& wave, Complex value, int) { wave = value; });
    } else {
      for_each_wave([&](auto& wave, Complex& value, int index) {
        value = Complex(wave) * (2 * index % length == 0 ? 1.0 : 2.0);
        wave = NAN;  // cuFFT may overwrite its input
      });
      transform(values, plan.sizes, 1);
      for (size_t i = 0; i < values.size(); ++i) mesh[i] = T(values[i].real());
    }
  }
}

template <class T>
int enqueue(int handle, int type, T* mesh, std::complex<T>* waves, bool forward) {
  const Plan plan = plans.at(handle);
  if (plan.type != type || !plan.work_area) return kInvalidPlan;
  const auto call = [](void* job) { (*static_cast<std::function<void()>*>(job))(); };
  return cuLaunchHostFunc(plan.stream, call, &jobs.emplace_back([=] { run(plan, mesh, waves, forward); }));
}

}  // namespace

extern "C" {

int cufftCreate(int* handle) { return *handle = int(plans.size()), plans.emplace_back(), 0; }
int cufftDestroy(int handle) { return plans.at(handle).type = 0; }
int cufftSetAutoAllocation(int, int) { return 0; }
int cufftSetWorkArea(int handle, void* area) { return plans.at(handle).work_area = area, 0; }
int cufftSetStream(int handle, void* stream) { return plans.at(handle).stream = stream, 0; }

int cufftMakePlanMany64(int handle, int rank, long long* sizes, long long* input_layout, long long, long long,
                        long long* output_layout, long long, long long, int type, long long batch, size_t* work_bytes) {
  if (rank != 3 || input_layout || output_layout) return kInvalidValue;
  plans.at(handle) = {{sizes[0], sizes[1], sizes[2]}, batch, type};
  return *work_bytes = 256, 0;
}

int cufftExecR2C(int plan, float* mesh, std::complex<float>* waves) { return enqueue(plan, 0x2a, mesh, waves, true); }
int cufftExecC2R(int plan, std::complex<float>* waves, float* mesh) { return enqueue(plan, 0x2c, mesh, waves, false); }
int cufftExecD2Z(int plan, double* mesh, Complex* waves) { return enqueue(plan, 0x6a, mesh, waves, true); }
int cufftExecZ2D(int plan, Complex* waves, double* mesh) { return enqueue(plan, 0x6c, mesh, waves, false); }
}
