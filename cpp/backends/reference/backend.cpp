#include "backends/backend.hpp"

#include <algorithm>

#include "backends/reference/operators.hpp"
#include "neighbours/host_list.hpp"
#include "support/host_memory.hpp"

namespace freshet {
namespace {

class ReferenceBackend : public Backend {
 public:
  explicit ReferenceBackend(const Model& model) : model_(model), coulomb_(model, true, true, pool_) {}

  void set_atoms(const Composition& composition, const Interrupt&) override {
    composition_ = &composition;
    coulomb_.set_atoms(composition);
  }

  void build_list(const Geometry& geometry, const Interrupt& interrupt) override {
    own_list_.count(geometry, *composition_, pool_, interrupt);
    own_list_.fill(geometry, *composition_, pool_, interrupt);
    list_ = &own_list_;
  }

  void borrow_list(const Backend& owner) override { list_ = static_cast<const ReferenceBackend&>(owner).list_; }

  void evaluate(const Geometry& geometry, const Request& request, Output& output) override {
    std::vector<int> elements, senders(list_->most_neighbours());
    std::vector<Edge<double>> edges(list_->most_neighbours());
    std::vector<reference::Link> links;
    require_host_memory(list_->size() * sizeof(reference::Link));
    links.reserve(list_->size());
    for (int atom = 0; atom < geometry.atoms(); ++atom) {
      elements.push_back(composition_->elements[composition_->species[atom]]);
      const int count = list_->find_edges(geometry, *composition_, model_.cutoff, atom, senders.data(), edges.data(),
                                          model_.most_neighbours);
      for (int e = 0; e < count; ++e) links.push_back({atom, senders[e], edges[e], {}});
    }
    coulomb_.prepare(geometry, request.gather, request.interrupt);
    named_.assign(model_.outputs.size(), {});
    if (model_.pair_basis && atoms_are_independent()) {
      evaluate_each_alone(elements, links, request, output);
    } else {
      reference::Evaluation(model_, *composition_, std::move(elements), 0, geometry.atoms(), links, request.interrupt)
          .run(request.seeds, coulomb_, output, named_);
    }
    for (const reference::Link& link : links) {
      add_edge_force(EdgeForce(link.edge, link.adjoint), composition_->structure_of[link.receiver], link.receiver,
                     link.sender, output);
    }
  }

  void read_output(const NamedOutput& output, double* rows) override {
    const std::vector<double>& kept = named_[&output - model_.outputs.data()];
    std::copy(kept.begin(), kept.end(), rows);
  }

  void release() override {
    own_list_ = HostList();
    coulomb_.release();
  }
  std::string description() const override { return "reference (float64)"; }
  int atoms_to_fill() const override { return 64; }
  size_t memory() const override { return own_list_.memory(); }

 private:
  bool atoms_are_independent() const {
    const auto convolves = [](const Operator& op) { return std::holds_alternative<Convolve>(op); };
    return std::none_of(model_.operators.begin(), model_.operators.end(), convolves) &&
           !model_.has_values_of(ValueDomain::structure) && !model_.has_coulomb_sums();
  }

  // Holds values of edges for one receiver at a time.
  void evaluate_each_alone(const std::vector<int>& elements, std::vector<reference::Link>& links,
                           const Request& request, Output& output) {
    auto link = links.begin();
    for (int atom = 0; atom < int(elements.size()); ++atom) {
      std::vector<int> nearby{elements[atom]};
      std::vector<reference::Link> own;
      for (auto next = link; next != links.end() && next->receiver == atom; ++next) {
        own.push_back({0, int(nearby.size()), next->edge, {}});
        nearby.push_back(elements[next->sender]);
      }
      reference::Evaluation(model_, *composition_, std::move(nearby), atom, 1, own, request.interrupt)
          .run(request.seeds, coulomb_, output, named_);
      for (const reference::Link& finished : own) link++->adjoint = finished.adjoint;
    }
  }

  const Model& model_;
  ThreadPool pool_{1};
  HostCoulomb coulomb_;
  std::vector<std::vector<double>> named_;  // the rows of the model's outputs
  const Composition* composition_ = nullptr;
  HostList own_list_;
  const HostList* list_ = nullptr;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(const Model& model) {
  return std::make_unique<ReferenceBackend>(model);
}

}  // namespace freshet
