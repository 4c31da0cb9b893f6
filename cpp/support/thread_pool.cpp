#include "support/thread_pool.hpp"

#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace freshet {

int thread_count(const freshet_options& options) {
  constexpr int kMaxThreads = 4096;
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail(FRESHET_BAD_ARGUMENT, "The number of threads is ", options.threads, ". Give 1 to ", kMaxThreads, ".");
  }
  if (options.threads > 0) return options.threads;
  long cores = std::max(1u, std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) cores = CPU_COUNT(&mask);
#endif
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const long wanted = setting ? std::strtol(setting, nullptr, 10) : 0;
  return int(wanted > 0 ? std::min(wanted, cores) : cores);
}

class ThreadPool::Crew {
 public:
  const pid_t process = getpid();

  explicit Crew(int size) : shares_(size) {
    threads_.reserve(size);
    try {
      for (int worker = 1; worker < size; ++worker) threads_.emplace_back([this, worker] { serve(worker); });
    } catch (const std::system_error&) {
      // The system allows no more threads; those that started share the work.
    }
  }

  ~Crew() {
    announce([&] { closing_ = true; });
    for (std::thread& thread : threads_) thread.join();
  }

  void run(const Job& job, const Interrupt& interrupt) {
    announce([&] {
      job_ = job;
      for (size_t s = 0; s < shares_.size(); ++s) {
        shares_[s].next = int(job.count * s / shares_.size());
        shares_[s].end = int(job.count * (s + 1) / shares_.size());
      }
      busy_ = int(threads_.size());
    });
    work(0, interrupt);
    wait_until([&] { return busy_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  struct alignas(64) Share {
    std::atomic<int> next{0};
    int end = 0;
  };

  template <class Change>
  void announce(Change change) {
    {
      const std::lock_guard lock(mutex_);
      change();
      ++round_;
    }
    changed_.notify_all();
  }

  // The passes of one call follow each other faster than a sleeping thread wakes, so wait awake at first.
  template <class Condition>
  void wait_until(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
    while (std::chrono::steady_clock::now() < deadline) {
      if (condition()) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, condition);
  }

  void serve(int worker) {
    for (unsigned seen = 0;; ++seen) {
      wait_until([&] { return round_ != seen; });
      if (closing_) return;
      work(worker, Interrupt{});
      if (--busy_ == 0) {
        const std::lock_guard lock(mutex_);
        changed_.notify_all();
      }
    }
  }

  void work(int worker, const Interrupt& interrupt) {
    try {
      for (size_t turn = 0; turn < shares_.size(); ++turn) {
        Share& share = shares_[(worker + turn) % shares_.size()];
        for (int index; share.next < share.end && (index = share.next++) < share.end;) {
          job_.call(job_.task, index, worker);
          interrupt.poll();
        }
      }
    } catch (...) {
      for (Share& share : shares_) share.next = share.end;
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<unsigned> round_{0};
  std::atomic<int> busy_{0};
  std::vector<Share> shares_;
  Job job_{};
  bool closing_ = false;
  std::exception_ptr failure_;
};

ThreadPool::ThreadPool(int size) : size_(size) {}

ThreadPool::~ThreadPool() { abandon_inherited_crew(); }

// The child of a fork has none of the crew's threads, so it can neither use nor join them.
void ThreadPool::abandon_inherited_crew() {
  if (crew_ && crew_->process != getpid()) static_cast<void>(crew_.release());
}

void ThreadPool::run_job(const Job& job, const Interrupt& interrupt) {
  abandon_inherited_crew();
  if (!crew_) crew_ = std::make_unique<Crew>(size_);
  crew_->run(job, interrupt);
}

}  // namespace freshet
