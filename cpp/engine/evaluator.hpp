#pragma once

#include "backends/backend.hpp"
#include "engine/d3.hpp"

namespace freshet {

// The atoms of one or more structures, or the points of a domain, in the user's order. See freshet_domain.
struct Points {
  int owned = 0;
  std::vector<int32_t> numbers;
  std::vector<int32_t> originals;  // empty if each point is its own
  std::vector<int32_t> exports;
  std::vector<int64_t> labels;  // empty for structures, whose atoms go by their index and are never left out
  bool exports_first = false;   // see Composition::boundary

  int original(int point) const { return originals.empty() ? point : originals[point]; }
  bool left_out(int point) const { return !labels.empty() && numbers[point] == FRESHET_NO_ATOM; }
};

// What a domain's sums need of the whole system. See freshet_system.
struct System {
  Box box;
  AllGather gather;  // empty if there is no other domain
};

using Models = std::vector<std::shared_ptr<const Model>>;

void check_size(int64_t atoms);

// What all back ends share: checking the input, ordering the atoms, and deciding what can be kept between calls.
class Evaluator {
 public:
  Evaluator(std::shared_ptr<const Model> model, const freshet_options& options);

  // From now on, the output is the mean with this member's, whose cutoff must be no longer.
  void average_with(Evaluator member) { members_.push_back(std::move(member)); }
  bool is_mean() const { return !members_.empty(); }
  std::vector<Evaluator>& members() { return members_; }

  void set_points(Points points);
  void set_system(System system) { system_ = std::move(system); }
  const std::optional<System>& system() const { return system_; }
  const Points& points() const { return points_; }
  // Sets the points to these atoms, unless they are that already.
  void set_atoms(const int32_t* numbers, size_t count);

  // Fills output(). The request's seeds are in the user's order. Throws BadStructure for the first that fails.
  void evaluate(const Configuration& configuration, Request request, bool virials);
  // Fills every row of the arrays of each structure's results, from the last evaluation.
  void deliver(freshet_results* results) const;
  // Both, for one structure. Does not read its numbers.
  void evaluate(const freshet_structure& structure, Request request, freshet_results& results);
  // Fills output() for what `leader` has just evaluated, over its neighbour list. See Backend::borrow_list.
  void follow(const Evaluator& leader, const Interrupt& interrupt, bool virials);

  // The rows of one of the model's outputs in the user's order, from the latest force call, which had this many atoms.
  void read_output(std::string_view name, int64_t atoms, double* rows);

  const Output& output() const { return output_; }
  // The user's index of each of the back end's points.
  const std::vector<int>& order() const { return order_; }
  const Model& model() const { return *model_; }
  double energy_offset(int number) const;
  const Backend& backend() const { return *backend_; }

  // Null if the back end computes on the host. It holds the atoms of the last evaluation, while uses() stays the same.
  Resident* lend_device();
  int64_t uses() const { return uses_; }

  // Frees the arrays that grow with the atoms.
  void release() {
    backend_->release();
    backend_ready_ = is_evaluated_ = false;
  }
  freshet_engine_state inspect() const;

 private:
  // Tell each ordering of points, and each list, from all others in the process.
  struct Stamps {
    int64_t order = 0, list = 0;
  };

  template <class Work>
  void explain_failures(Work work);
  void take_sizes(const Configuration& configuration);
  void check_input(const Configuration& configuration) const;
  void check_output() const;
  std::vector<int> needed_elements() const;
  void order_points(const Configuration& configuration);
  void take_order(const Evaluator& leader);
  void order_by_place(const Configuration& configuration);
  void hand_over_atoms(const Interrupt& interrupt);
  void embed_states();
  bool count_whole_system(const Request& request);
  void clear_output(bool virials);
  void take_mean(const Evaluator& leader, const Interrupt& interrupt, bool virials);
  void run_backend(const Configuration& configuration, Request request, bool virials);
  void compute(const Geometry& geometry, const Request& request);
  int structure_of(int point) const;
  int64_t label(int point) const;

  std::shared_ptr<const Model> model_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<D3> dispersion_;
  std::vector<Evaluator> members_;  // the others in a mean
  std::string description_;
  bool deterministic_;
  std::vector<int> element_of_;  // by atomic number; -1 if the model lacks it
  Points points_;
  std::vector<int> firsts_;     // each structure's first point, and then the end
  std::vector<State> states_;   // of the structures
  bool backend_ready_ = false;  // for these points; not after a failure
  bool is_evaluated_ = false;   // the back end holds the results for these points
  std::optional<System> system_;
  std::vector<double> whole_counts_;  // see choose_mixtures
  std::vector<int> order_;
  Composition composition_;
  Geometry geometry_;
  std::vector<double> seeds_;
  Output output_;
  Stamps own_, borrowed_;
  int64_t list_builds_ = 0, uses_ = 0;
};

}  // namespace freshet
