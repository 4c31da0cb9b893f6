#pragma once

#include "backend.hpp"

namespace freshet {

// What all back ends share: checking a structure, ordering its atoms, and deciding what can be kept between calls.
class Engine {
 public:
  Engine(std::shared_ptr<const Model> model, const freshet_options& options);

  void compute(const freshet_structure& structure, freshet_results& results, const Interrupt& interrupt);
  freshet_engine_state inspect() const;

 private:
  void evaluate(const freshet_structure& structure, bool virials, const Interrupt& interrupt);
  void order_atoms(const freshet_structure& structure);
  void deliver(freshet_results& results) const;

  std::shared_ptr<const Model> model_;
  std::unique_ptr<Backend> backend_;
  std::string description_;
  std::vector<int32_t> numbers_;  // those that the back end is ready for; empty after a failure
  std::vector<int> order_;        // the user's index of each of the back end's atoms
  Composition composition_;
  Geometry geometry_;
  Output output_;
  int64_t list_builds_ = 0;
};

}  // namespace freshet
