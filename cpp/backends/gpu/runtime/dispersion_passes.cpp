#include "backends/dispersion_passes.hpp"

#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/codegen/dispersion_source.hpp"
#include "backends/gpu/runtime/device_dispersion.hpp"

namespace freshet {
namespace cuda {
namespace {

template <class T>
class CudaDispersion final : public DispersionPasses {
 public:
  CudaDispersion(const Dispersion& tables, const freshet_options& options, const DeviceInfo& device)
      : context_(device.device) {
    const std::string binary =
        compile(dispersion_source(tables, options.float64), device.architecture, options, driver_major_version());
    const Context::Scope scope(context_);
    on_ = std::make_unique<OnDevice>(tables, binary);
  }

  ~CudaDispersion() override { destroy_within(context_, on_); }

  void set_atoms(const Composition& composition, const Grid& grid, const double* positions) override {
    const Context::Scope scope(context_);
    on_->stream.wait();
    owned_ = composition.owned;
    rows_ = composition.rows;
    on_->sites.set_atoms(rows_);
    on_->sites.arrange(on_->stream, SiteOrder(composition, positions, {grid}));
    on_->geometry.grow(kCellEntries + 3 * rows_);
    on_->values.grow(rows_);
    on_->sums.grow(kSumsPerAtom * owned_);
    on_->staged.grow(std::max(kCellEntries + 3 * rows_, kSumsPerAtom * owned_));
  }

  void move(const Cell& cell, const double* positions) override {
    const Context::Scope scope(context_);
    const Stream& stream = on_->stream;
    stream.wait();
    std::memcpy(on_->staged.data(), &cell, sizeof cell);
    std::copy_n(positions, 3 * rows_, on_->staged.data() + kCellEntries);
    stream.upload_pinned(on_->geometry.data(), on_->staged, 0, kCellEntries + 3 * rows_);
    stream.clear(on_->sums.data(), kSumsPerAtom * owned_);
    on_->sites.place(on_->module, stream, work(), on_->geometry.data() + kCellEntries);
  }

  void run(PairPass pass, double* values) override {
    const Context::Scope scope(context_);
    const Stream& stream = on_->stream;
    if (pass == PairPass::energy || pass == PairPass::chain) {
      stream.upload(on_->values.data(), values, rows_);
      stream.launch(on_->module["d3_import"], {blocks_for(rows_, kBlockThreads)}, kBlockThreads, work(), pass);
    }
    on_->sites.run(on_->module, stream, on_->tables, work(), pass);
    if (pass == PairPass::coordination || pass == PairPass::energy) {
      std::copy_n(download(on_->values, owned_), owned_, values);
    }
  }

  void take_sums(Output& sums) override {
    const Context::Scope scope(context_);
    const double* entries = download(on_->sums, kSumsPerAtom * owned_);
    on_->stream.clear(on_->sums.data(), kSumsPerAtom * owned_);
    sums.energies.assign(entries, entries + owned_);
    sums.forces.assign(entries + owned_, entries + 4 * owned_);
    sums.virials.assign(entries + 4 * owned_, entries + kSumsPerAtom * owned_);
  }

  size_t memory() const override {
    return on_->sites.memory() + on_->geometry.bytes() + on_->values.bytes() + on_->sums.bytes();
  }

 private:
  static constexpr size_t kCellEntries = sizeof(Cell) / sizeof(double), kSumsPerAtom = 1 + 3 + 6;

  struct OnDevice {
    Module module;
    Stream stream;
    DispersionTables<T> tables;
    DeviceDispersion<T> sites;
    DeviceArray<double> geometry, values, sums;  // the geometry is the cell and then the positions
    PinnedArray<double> staged;

    OnDevice(const Dispersion& host, const std::string& binary) : module(binary), tables(host, stream) {}
    ~OnDevice() { stream.drain(); }
  };

  DispersionWork<T> work() const {
    Sums sums{};
    sums.virial_copies = 1;
    sums.energies = on_->sums.data();
    sums.forces = sums.energies + owned_;
    sums.virials = sums.forces + 3 * owned_;
    const auto* cell = reinterpret_cast<const Cell*>(on_->geometry.data());
    return on_->sites.work(on_->tables, cell, kMostMoved, sums, on_->values.data());
  }

  const double* download(const DeviceArray<double>& array, size_t count) const {
    on_->stream.download(on_->staged.data(), array.data(), count);
    on_->stream.wait();
    return on_->staged.data();
  }

  Context context_;
  std::unique_ptr<OnDevice> on_;
  size_t owned_ = 0, rows_ = 0;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<DispersionPasses> make_cuda_dispersion(const Dispersion& tables, const freshet_options& options) {
  const cuda::DeviceInfo device = cuda::usable_device(options.gpu);
  if (options.float64) return std::make_unique<cuda::CudaDispersion<double>>(tables, options, device);
  return std::make_unique<cuda::CudaDispersion<float>>(tables, options, device);
}

}  // namespace freshet
