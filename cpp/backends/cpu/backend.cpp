#include "backends/backend.hpp"

#include <algorithm>

#include "backends/cpu/halo.hpp"
#include "backends/cpu/host_networks.hpp"
#include "backends/cpu/host_weights.hpp"
#include "backends/cpu/instruction_sets.hpp"
#include "long_range/host_sums.hpp"
#include "neighbours/host_list.hpp"
#include "plan/memory_plan.hpp"
#include "plan/weights.hpp"

namespace freshet {
namespace {

// Enough atoms to share the reading of a matrix, and few enough that their messages stay in cache.
constexpr int kTileAtoms = 12;
// The same for values of edges.
constexpr int kTileAtomsWithEdgeValues = 2;
constexpr int kRowsPerTask = 64;

// Each species runs through space along the same curve. Ordered by how far along it they are, the tiles that one
// thread takes lie together, so that it mostly reads and writes its own atoms' rows.
std::vector<Run> cut_into_tiles(const Composition& composition, int threads, int most_atoms) {
  const int longest = std::clamp(composition.owned / (4 * threads), 1, most_atoms);
  std::vector<Run> tiles = cut_at_mixtures(cut_into_runs(composition.species, composition.owned, longest), composition);
  const auto begin = composition.species.begin();
  const auto progress = [&](const Run& tile) {
    const auto [first, last] = std::equal_range(begin, begin + composition.owned, tile.species);
    return double(begin + tile.first - first) / double(last - first);
  };
  std::stable_sort(tiles.begin(), tiles.end(), [&](const Run& a, const Run& b) { return progress(a) < progress(b); });
  return tiles;
}

Shortcuts shortcuts(bool float64, bool deterministic, int threads) {
  Shortcuts shortcuts;
  if (!deterministic) shortcuts.direct = {threads * (float64 ? 2e10 : 4e10), false};
  if (may_fold(float64, deterministic)) shortcuts.fold = FoldUse{1.5, 100};
  return shortcuts;
}

template <class T>
class CpuBackend : public Backend {
 public:
  CpuBackend(const Model& model, const char* instruction_set, const cpu::Kernels<T>& kernels, int threads,
             bool deterministic)
      : instruction_set_(instruction_set),
        kernels_(kernels),
        program_(lower(model, cpu::machine(kernels.panel))),
        // A cache line between rows keeps those whose width is a power of two out of the same cache sets.
        plan_(program_, sizeof(T), 64 / sizeof(T)),
        pool_(threads),
        coulomb_(model, sizeof(T) == 8, false, pool_),
        tile_atoms_(program_.has_edge_values() ? kTileAtomsWithEdgeValues : kTileAtoms),
        deterministic_(deterministic),
        weights_(program_, weight_memory_, shortcuts(sizeof(T) == 8, deterministic, pool_.size())) {}

  void set_atoms(const Composition& composition, const Interrupt& interrupt) override {
    composition_ = &composition;
    prepare_weights(interrupt);
    coulomb_.set_atoms(composition);
    rows_ = composition.rows;
    schedule_ = nullptr;
    const std::vector<T> states = composition.padded_state_rows<T>(program_.panel);
    state_rows_.assign(states.begin(), states.end());
    tiles_ = cut_into_tiles(composition, pool_.size(), tile_atoms_);
    grow(arrays_.counts, rows_);
    if (arrays_.locks.size() < rows_) arrays_.locks = std::vector<std::atomic<bool>>(rows_);
  }

  void build_list(const Geometry& geometry, const Interrupt& interrupt) override {
    HostList& list = arrays_.list;
    list.count(geometry, *composition_, pool_, interrupt);
    make_room_for(list);
    list.fill(geometry, *composition_, pool_, interrupt);
  }

  void borrow_list(const Backend& owner) override { make_room_for(*static_cast<const CpuBackend&>(owner).list_); }

  void evaluate(const Geometry& geometry, const Request& request, Output& output) override {
    const Interrupt& interrupt = request.interrupt;
    const Edges<T> edges{list_->starts(), arrays_.counts.data(), arrays_.senders.data(), arrays_.vectors.data(),
                         arrays_.adjoints.data()};
    weights_.count_calls(1);
    coulomb_.prepare(geometry, request.gather, interrupt);
    for (const Pass& pass : schedule_->passes) {
      for (const int buffer : pass.cleared) clear(whole_rows(buffer), interrupt);
      if (deterministic_ && !pass.returned.empty())
        clear(Rows<double>{arrays_.exact.data(), 0, schedule_->exact_width}, interrupt);
      exchange(pass.received, FRESHET_FEATURES, request);
      for (const int buffer : pass.summed_adjoints) sum_over_structures(buffer, request, output);
      pool_.run(int(tiles_.size()), interrupt, [&](int tile, int worker) {
        if (&pass == &schedule_->passes.front()) find_edges(geometry, tiles_[tile], edges);
        run_steps(pass, tiles_[tile], edges, request.seeds, arrays_.workers[worker]);
      });
      if (deterministic_) settle_exact_sums(pass, interrupt);
      for (const int buffer : pass.summed_values) sum_over_structures(buffer, request, output);
      exchange(pass.returned, FRESHET_ADJOINTS, request);
    }
    if (program_.energy < 0) return;
    const Rows<T> energies = whole_rows(program_.energy);
    for (int atom = 0; atom < composition_->owned; ++atom) {
      output.energies[atom] = *energies[atom];
      for (Offset e = edges.starts[atom]; e < edges.starts[atom] + edges.counts[atom]; ++e) {
        add_edge_force(EdgeForce(edges.vectors[e], edges.adjoints[e]), composition_->structure_of[atom], atom,
                       edges.senders[e], output);
      }
    }
  }

  bool tables_are_due() const override { return weights_.tables_are_due(); }
  void read_output(const NamedOutput& output, double* rows) override {
    for (int atom = 0; atom < composition_->owned; ++atom) {
      program_.packings[output.value].pack(whole_rows(2 * output.value)[atom], rows + size_t(atom) * output.width);
    }
  }

  void release() override {
    arrays_ = Arrays();
    coulomb_.release();
  }

  std::string description() const override {
    return text("cpu (", instruction_set_, ", ", pool_.size(), pool_.size() == 1 ? " thread" : " threads", ", float",
                8 * sizeof(T), ")");
  }

  int threads() const override { return pool_.size(); }

  size_t memory() const override {
    size_t bytes = weights_.bytes().total() + arrays_.list.memory() + bytes_of(arrays_.whole) +
                   bytes_of(arrays_.counts) + bytes_of(arrays_.senders) + bytes_of(arrays_.vectors) +
                   bytes_of(arrays_.adjoints) + bytes_of(arrays_.exact) + coulomb_.memory();
    for (const Worker& worker : arrays_.workers) {
      bytes += bytes_of(worker.tile) + bytes_of(worker.scratch) + bytes_of(worker.edge_values) +
               bytes_of(worker.edge_rows) + bytes_of(worker.networks);
    }
    return bytes;
  }

 private:
  struct Worker {
    AlignedVector<T> tile, edge_values, scratch, networks;
    std::vector<EdgeRow<T>> edge_rows;
    std::vector<cpu::PreparedEdge<T>> edges;
  };
  struct Arrays {
    HostList list;
    AlignedVector<T> whole;
    AlignedVector<double> exact;
    std::vector<int> counts, senders;
    std::vector<Edge<T>> vectors, adjoints;
    std::vector<std::atomic<bool>> locks;
    std::vector<Worker> workers;
    std::vector<T> halo;
  };

  size_t most_edge_rows() const {
    return program_.has_edge_values() ? size_t(tile_atoms_) * list_->most_neighbours() : 0;
  }

  Arenas<T> arenas(T* tile, T* edge_values = nullptr) {
    return {arrays_.whole.data(),
            tile,
            deterministic_ ? arrays_.exact.data() : nullptr,
            rows_,
            size_t(tile_atoms_),
            edge_values,
            most_edge_rows()};
  }
  Rows<T> whole_rows(int buffer) { return arenas(nullptr).rows(schedule_->buffers[buffer], 0); }

  size_t scratch_size() const {
    size_t size = 0;
    for (const Kernel& kernel : program_.kernels) {
      size = std::max(size, kernels_.scratch_size(kernel, list_->most_neighbours()));
    }
    return size;
  }

  // Direct networks take one receiver at a time, so that its table stays in cache.
  size_t networks_size() const {
    const DirectNetworks<T>* networks = weights_.direct();
    const size_t edges = list_->most_neighbours();
    return networks ? networks->chunk_size(1, edges) + networks->tile_size(tile_atoms_, edges) : 0;
  }

  DirectWork<T> networks_work(Worker& worker) const {
    const size_t edges = list_->most_neighbours(), chunk = weights_.direct()->chunk_size(1, edges);
    return {size_t(tile_atoms_), edges, worker.networks.data() + chunk, worker.networks.data(), chunk};
  }

  size_t exact_size(const Schedule& schedule) const { return deterministic_ ? rows_ * schedule.exact_width : 0; }

  void prepare_weights(const Interrupt& interrupt) {
    weights_.prepare(*composition_, [&] { return plan_.available(memory(), free_host_memory); }, pool_, interrupt);
  }

  void make_room_for(const HostList& list) {
    list_ = &list;
    try {
      if (!schedule_ || size_t(list.size()) > arrays_.senders.size()) allocate();
    } catch (const Shortage&) {
      if (!weights_.give_up_shortcuts(composition_->owned)) throw;
      prepare_weights({});
      allocate();
    }
    arrays_.workers.resize(pool_.size());
    for (Worker& worker : arrays_.workers) {
      grow(worker.tile, size_t(tile_atoms_) * schedule_->tile_width);
      grow(worker.edge_values, most_edge_rows() * schedule_->edge_width);
      grow(worker.edge_rows, most_edge_rows());
      grow(worker.scratch, scratch_size());
      grow(worker.networks, networks_size());
      grow(worker.edges, list.most_neighbours());
    }
  }

  void allocate() {
    const size_t edges = list_->size();
    const WeightBytes weights = weights_.bytes();
    const MemoryPlan::Choice choice =
        plan_.choose(*composition_, memory(), weights, free_host_memory, [&](const Schedule& schedule) {
          const size_t worker = sizeof(T) * with_headroom(tile_atoms_ * schedule.tile_width + scratch_size() +
                                                          networks_size() + most_edge_rows() * schedule.edge_width) +
                                sizeof(EdgeRow<T>) * with_headroom(most_edge_rows());
          constexpr size_t kEdgeBytes = sizeof(Neighbour) + sizeof(int) + 2 * sizeof(Edge<T>);
          return Footprint{weights.needed + pool_.size() * worker,
                           arrays_.list.index_bytes() + bytes_of(arrays_.counts) + with_headroom(edges) * kEdgeBytes +
                               with_headroom(rows_ * schedule.whole_width) * sizeof(T) +
                               with_headroom(exact_size(schedule)) * sizeof(double)};
        });
    schedule_ = choice.schedule;
    if (choice.tight) {
      arrays_.list.free_neighbours();
      free_arrays(arrays_.whole, arrays_.exact, arrays_.senders, arrays_.vectors, arrays_.adjoints);
    }
    if (choice.trims_weights) weights_.trim();
    grow(arrays_.whole, rows_ * schedule_->whole_width);
    grow(arrays_.exact, exact_size(*schedule_));
    grow(arrays_.senders, edges);
    grow(arrays_.vectors, edges);
    grow(arrays_.adjoints, edges);
  }

  template <class Entry>
  void clear(Rows<Entry> rows, const Interrupt& interrupt) {
    pool_.run_ranges(int(rows_), kRowsPerTask, interrupt,
                     [&](int begin, int end, int) { std::fill(rows[begin], rows[end], Entry(0)); });
  }

  void settle_exact_sums(const Pass& pass, const Interrupt& interrupt) {
    for (const int buffer : pass.returned) {
      const Rows<T> adjoints = whole_rows(buffer);
      const Rows<double> sums = arenas(nullptr).exact_rows(schedule_->buffers[buffer]);
      pool_.run_ranges(int(rows_), kRowsPerTask, interrupt, [&](int begin, int end, int) {
        for (int atom = begin; atom < end; ++atom) {
          for (int i = 0; i < adjoints.stride; ++i)
            adjoints[atom][i] += T(sums[atom][i] + sums[atom][adjoints.stride + i]);
        }
      });
    }
  }

  // In float64 and in the atoms' order, so that the threads change no bit.
  void sum_over_structures(int buffer, const Request& request, Output& output) {
    const Rows<T> rows = whole_rows(buffer);
    if (const int value = buffer / 2; program_.model->coulomb_sums.count(value)) {
      const int channels = padded(program_.model->values[value], program_.panel)[0].channels;
      return coulomb_.apply(value, buffer % 2 == 1, rows, channels, output);
    }
    const size_t width = program_.widths[buffer];
    std::vector<double> sums(composition_->structures * width);
    const auto sum_of = [&](int atom) { return &sums[composition_->structure_of[atom] * width]; };
    for (int atom = 0; atom < composition_->owned; ++atom) {
      std::transform(rows[atom], rows[atom] + width, sum_of(atom), sum_of(atom), std::plus<double>());
    }
    if (request.gather) program_.packings[buffer / 2].sum_over_domains(sums.data(), request.gather);
    for (int atom = 0; atom < composition_->owned; ++atom) std::copy_n(sum_of(atom), width, rows[atom]);
  }

  void exchange(const std::vector<int>& buffers, freshet_direction direction, const Request& request) {
    if (!request.exchange) return;
    for (const int buffer : buffers) {
      cpu::exchange_halo(*composition_, program_.packings[buffer / 2], whole_rows(buffer), direction, request.exchange,
                         arrays_.halo);
    }
  }

  void find_edges(const Geometry& geometry, const Run& tile, const Edges<T>& edges) const {
    for (int atom = tile.first; atom < tile.first + tile.count; ++atom) {
      const Offset start = edges.starts[atom];
      edges.counts[atom] =
          list_->find_edges(geometry, *composition_, program_.model->cutoff, atom, edges.senders + start,
                            edges.vectors + start, program_.model->most_neighbours);
      std::fill_n(edges.adjoints + start, edges.counts[atom], Edge<T>{});
    }
  }

  void run_steps(const Pass& pass, const Run& tile, const Edges<T>& edges, const double* seeds, Worker& worker) {
    Operands<T> operands{};
    operands.first = tile.first;
    operands.count = tile.count;
    operands.species = weights_.slots().data();
    operands.seeds = seeds;
    operands.edges = edges;
    operands.states = {composition_->structure_of.data(), composition_->state_of.data(), state_rows_.data()};
    Span spans[kTileAtomsWithEdgeValues];
    int edge_count = 0;
    operands.edge_rows = {worker.edge_rows.data(), spans, &edge_count, int(most_edge_rows())};
    const cpu::Scratch<T> scratch{worker.edges.data(), worker.scratch.data(),
                                  pool_.size() > 1 || deterministic_ ? arrays_.locks.data() : nullptr};
    const DirectNetworks<T>* networks = weights_.direct();
    const DirectWork<T> work = networks ? networks_work(worker) : DirectWork<T>{};
    for (const Step& step : pass.steps) {
      arenas(worker.tile.data(), worker.edge_values.data()).bind(*schedule_, step, operands);
      weights_.bind(step.kernel, operands);
      const auto run = [&](const Operands<T>& part) {
        if (weights_.plan_of(step.kernel) == ConvolutionPlan::folded) {
          kernels_.run_radial_sums(weights_.folded()->sums(), step.backward, part, scratch);
        } else {
          kernels_.run(weights_.program().kernels[step.kernel], step.backward, part, scratch);
        }
      };
      networks ? networks->run(step, operands, work, cpu::HostNetworks<T>{kernels_, networks->maps()}, run)
               : run(operands);
    }
  }

  const char* instruction_set_;
  const cpu::Kernels<T>& kernels_;
  Program program_;
  MemoryPlan plan_;
  ThreadPool pool_;
  HostCoulomb coulomb_;
  int tile_atoms_;
  bool deterministic_;
  cpu::HostWeightMemory weight_memory_;
  Weights<T> weights_;
  const Composition* composition_ = nullptr;
  size_t rows_ = 0;
  const Schedule* schedule_ = nullptr;
  std::vector<Run> tiles_;
  AlignedVector<T> state_rows_;
  Arrays arrays_;
  const HostList* list_ = nullptr;  // its own, or a borrowed one
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const Model& model, const freshet_options& options) {
  const cpu::InstructionSet& set = cpu::choose_instruction_set();
  const int threads = thread_count(options);
  if (options.float64)
    return std::make_unique<CpuBackend<double>>(model, set.name, set.float64, threads, options.deterministic);
  return std::make_unique<CpuBackend<float>>(model, set.name, set.float32, threads, options.deterministic);
}

}  // namespace freshet
