#pragma once

#include "backend.hpp"

namespace freshet {

// The atoms of a structure, or the points of a domain, in the user's order. See freshet_domain.
struct Points {
  int owned = 0;
  std::vector<int32_t> numbers;
  std::vector<int32_t> originals;  // empty if each point is its own
  std::vector<int32_t> exports;
  std::vector<int64_t> labels;  // empty for a structure, whose atoms go by their index and are never left out

  int original(int point) const { return originals.empty() ? point : originals[point]; }
  bool left_out(int point) const { return !labels.empty() && numbers[point] == FRESHET_NO_ATOM; }
  int64_t label(int point) const { return labels.empty() ? point : labels[point]; }
};

// What all back ends share: checking the input, ordering the atoms, and deciding what can be kept between calls.
class Evaluator {
 public:
  Evaluator(std::shared_ptr<const Model> model, const freshet_options& options);

  void set_points(Points points);
  const Points& points() const { return points_; }

  // Reads only the structure's positions, cell and periodicity. The request's seeds are in the user's order.
  // Fills every row of the results' arrays.
  void evaluate(const freshet_structure& structure, Request request, freshet_results& results);

  freshet_engine_state inspect() const;

 private:
  void check(const freshet_structure& structure) const;
  void order_points(const freshet_structure& structure);
  void order_by_place(const freshet_structure& structure);
  void run_backend(const freshet_structure& structure, Request request, bool virials);
  void deliver(freshet_results& results) const;
  int64_t label_of_ordered(int point) const { return points_.label(order_[point]); }

  std::shared_ptr<const Model> model_;
  std::unique_ptr<Backend> backend_;
  std::string description_;
  bool deterministic_;
  Points points_;
  bool backend_ready_ = false;  // for these points; not after a failure
  std::vector<int> order_;      // the user's index of each of the back end's points
  Composition composition_;
  Geometry geometry_;
  std::vector<double> seeds_;
  Output output_;
  int64_t list_builds_ = 0;
};

}  // namespace freshet
