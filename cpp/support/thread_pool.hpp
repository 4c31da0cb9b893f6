#pragma once

#include <algorithm>
#include <memory>

#include "support/interrupt.hpp"

namespace freshet {

// By default, OMP_NUM_THREADS if it is set, and never more than the cores in the affinity mask.
int thread_count(const freshet_options& options);

// Threads of our own, because a second OpenMP runtime clashes with torch's and LAMMPS's. They start at first use,
// and start again in the child of a fork.
class ThreadPool {
 public:
  explicit ThreadPool(int size);
  ~ThreadPool();

  int size() const { return size_; }

  // Calls task(index, worker) for each index below `count`. The calling thread is worker 0, and polls `interrupt`
  // between tasks. The first exception stops the rest, and is thrown here.
  // Each worker starts on its own share of consecutive indices, and then helps the others.
  template <class Task>
  void run(int count, const Interrupt& interrupt, const Task& task) {
    const auto call = [](const void* erased, int index, int worker) {
      (*static_cast<const Task*>(erased))(index, worker);
    };
    run_job({count, &task, call}, interrupt);
  }

  // Calls task(begin, end, worker) on ranges of `step` that cover [0, count).
  template <class Task>
  void run_ranges(int count, int step, const Interrupt& interrupt, const Task& task) {
    run((count + step - 1) / step, interrupt,
        [&](int index, int worker) { task(index * step, std::min(count, (index + 1) * step), worker); });
  }

 private:
  // Unlike std::function, this allocates nothing.
  struct Job {
    int count;
    const void* task;
    void (*call)(const void* task, int index, int worker);
  };
  class Crew;
  void run_job(const Job& job, const Interrupt& interrupt);
  void abandon_inherited_crew();

  int size_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace freshet
