#include "backends/backend.hpp"

#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/runtime/runner.hpp"

namespace freshet {
namespace cuda {
namespace {

template <class T>
class CudaBackend final : public Backend, Resident {
 public:
  CudaBackend(const Model& model, const freshet_options& options, const DeviceInfo& device)
      : description_(text("cuda:", options.gpu, " (", device.name, ", float", 8 * sizeof(T), ")")),
        program_(lower(model, machine(Variant(options, device.architecture)))),
        context_(device.device) {
    const Variant variant(options, device.architecture);
    const Compiler compiler(device.architecture, options, driver_major_version());
    const std::string binary =
        compiler.compile({emit(program_, variant)}, [&] { return likely_convolution_sources(program_, variant); })[0];
    const Context::Scope scope(context_);
    runner_ = std::make_unique<Runner<T>>(program_, variant, device, binary, compiler, thread_count(options));
  }

  ~CudaBackend() override { destroy_within(context_, runner_); }

  void set_atoms(const Composition& composition, const Interrupt& interrupt) override {
    runner()->set_atoms(composition, interrupt);
  }
  void build_list(const Geometry& geometry, const Interrupt&) override { runner()->build_list(geometry); }
  void borrow_list(const Backend& owner) override {
    runner()->borrow_list(*static_cast<const CudaBackend&>(owner).runner_);
  }
  void evaluate(const Geometry& geometry, const Request& request, Output& output) override {
    runner()->evaluate(geometry, request, output);
  }
  bool tables_are_due() const override { return runner_->tables_are_due(); }
  void read_output(const NamedOutput& output, double* rows) override { runner()->read_output(output, rows); }
  void release() override { runner()->release(); }

  Resident* resident() override { return this; }
  void load(const Motion& motion, const std::vector<Resident*>& committee) override {
    std::vector<Runner<T>*> members;
    for (Resident* member : committee) members.push_back(static_cast<CudaBackend*>(member)->runner_.get());
    runner()->load(motion, std::move(members));
  }
  void relist(const std::vector<Grid>& grids) override { runner()->relist(grids); }
  void step(const Motion& motion, Offset until, int steps, const Interrupt& interrupt) override {
    runner()->step(motion, until, steps, interrupt);
  }
  void store(const Motion& motion) override { runner()->store(motion); }

  int atoms_to_fill() const override { return 24'000; }
  std::string description() const override { return description_; }
  size_t memory() const override { return runner_->memory(); }

 private:
  // The runner, with its context current until the end of the statement.
  struct InContext {
    Context::Scope scope;
    Runner<T>* runner;
    Runner<T>* operator->() const { return runner; }
  };
  InContext runner() { return {Context::Scope(context_), runner_.get()}; }

  std::string description_;
  Program program_;
  Context context_;
  std::unique_ptr<Runner<T>> runner_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const Model& model, const freshet_options& options) {
  const cuda::DeviceInfo device = cuda::usable_device(options.gpu);
  if (options.float64) return std::make_unique<cuda::CudaBackend<double>>(model, options, device);
  return std::make_unique<cuda::CudaBackend<float>>(model, options, device);
}

}  // namespace freshet
