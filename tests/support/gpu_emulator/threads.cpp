#include "threads.hpp"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

// swapcontext() makes a system call. This saves only what the x86-64 calling convention asks for.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** from, void* to);
asm(R"(
  .pushsection .text
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emulator {

Position position;

namespace {

constexpr Size kStackBytes = 1 << 20, kPage = 4096;
constexpr int kBarriers = 16, kSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};

struct Thread {
  void* stack_pointer;
  Index index;
  unsigned mask;
  WarpOperation operation;
  const char* waits_at;
  int votes, voters;
};

struct Warp {
  unsigned alive, ready, waiting, polling;
  void* operands[kWarp];
};

struct Barrier {
  int arrived, votes, expected;  // 0 expects all threads that have not exited
  unsigned waiting[kMostThreads / kWarp];
};

Thread threads[kMostThreads];
Warp warps[kMostThreads / kWarp];
Barrier barriers[kBarriers];
char* stacks[kMostThreads];
int current, warp_count, alive, idle_polls;
void* host_stack_pointer;
const Launch* launch;
void* const* arguments;
sigjmp_buf on_fault;
char problem[1000];

int lowest(unsigned lanes) { return __builtin_ctz(lanes); }

[[noreturn]] void report_deadlock() {
  std::string waits;
  for (int w = 0, shown = 0; w < warp_count && shown < 6; ++w) {
    const char* last = nullptr;
    for (unsigned lanes = warps[w].alive; lanes; lanes &= lanes - 1) {
      const int thread = w * kWarp + lowest(lanes);
      if (threads[thread].waits_at == last) continue;
      last = threads[thread].waits_at;
      waits += (shown++ ? ", thread " : "thread ") + std::to_string(thread) + " at " + last;
    }
  }
  fault("deadlock, with %s", waits.c_str());
}

// A warp runs for as long as it can, so that a missing barrier tends to show.
inline void run_next() {
  int w = current / kWarp;
  for (int tried = 0; !warps[w].ready; w = (w + 1) % warp_count) {
    // Those that poll try again when their warp's turn next comes.
    if (warps[w].polling) warps[w].ready = warps[w].polling, warps[w].polling = 0, tried = -1;
    if (++tried < warp_count) continue;
    if (alive > 0) report_deadlock();
    return switch_stack(&threads[current].stack_pointer, host_stack_pointer);
  }
  const int previous = current;
  current = w * kWarp + lowest(warps[w].ready);
  warps[w].ready &= warps[w].ready - 1;
  position.thread = threads[current].index;
  if (current != previous) switch_stack(&threads[previous].stack_pointer, threads[current].stack_pointer);
}

inline void finish_meeting(int w, const Thread& thread) {
  Warp& warp = warps[w];
  const unsigned lanes = thread.mask & warp.alive;
  if (lanes & ~warp.waiting) return;
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    const Thread& other = threads[w * kWarp + lowest(rest)];
    if (other.mask != thread.mask || other.operation != thread.operation) return;
  }
  thread.operation(lanes, warp.operands);
  warp.waiting &= ~lanes;
  warp.ready |= lanes;
}

void finish_barrier(Barrier& barrier) {
  if (barrier.arrived == 0 || barrier.arrived < (barrier.expected ? barrier.expected : alive)) return;
  for (int w = 0; w < warp_count; ++w) {
    warps[w].ready |= barrier.waiting[w];
    for (unsigned lanes = barrier.waiting[w]; lanes; lanes &= lanes - 1) {
      Thread& thread = threads[w * kWarp + lowest(lanes)];
      thread.votes = barrier.votes, thread.voters = barrier.arrived;
    }
  }
  barrier = {};
}

void run_thread() {
  launch->kernel->call(arguments);
  wait_for_copies(-1);
  const int w = current / kWarp;
  warps[w].alive &= ~(1u << current % kWarp);
  --alive;
  for (unsigned lanes = warps[w].waiting; lanes; lanes &= (lanes - 1) & warps[w].waiting)
    finish_meeting(w, threads[w * kWarp + lowest(lanes)]);
  if (!warps[w].ready) {
    for (Barrier& barrier : barriers) finish_barrier(barrier);
  }
  run_next();
}

void* fresh_stack(int thread) {
  if (!stacks[thread]) {
    void* stack =
        mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) fault("the host has no memory for a thread's stack");
    mprotect(stack, 16 * kPage, PROT_NONE);
    stacks[thread] = static_cast<char*>(stack);
  }
  // Staggered, or all stacks would share a few sets of the CPU's cache.
  void** top = reinterpret_cast<void**>(stacks[thread] + kStackBytes - thread % 128 * 448);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(run_thread);
  return top - 8;
}

void run_block() {
  const Index size = launch->threads;
  alive = size.x * size.y * size.z;
  warp_count = (alive + kWarp - 1) / kWarp;
  for (int w = 0; w < warp_count; ++w) {
    warps[w].alive = warps[w].ready = alive - w * kWarp >= kWarp ? kAllLanes : (1u << alive % kWarp) - 1;
    warps[w].waiting = warps[w].polling = 0;
  }
  for (int t = 0; t < alive; ++t) threads[t].stack_pointer = fresh_stack(t);
  for (Barrier& barrier : barriers) barrier = {};
  begin_shared_memory(*launch);
  current = 0;
  warps[0].ready &= ~1u;
  position.thread = {};
  switch_stack(&host_stack_pointer, threads[0].stack_pointer);
  end_shared_memory();
}

thread_local bool runs_kernel = false;
struct sigaction earlier_actions[NSIG];

void on_signal(int signal, siginfo_t* info, void*) {
  // Another thread's crash happens again on return, and then reaches its own handler.
  if (!runs_kernel) return void(sigaction(signal, &earlier_actions[signal], nullptr));
  if (signal == SIGFPE) fault("an integer is divided by zero");
  if (signal == SIGILL) fault("misaligned address, or a trap");
  if (info->si_code == SI_KERNEL) fault("misaligned or wild address");
  fault("illegal address %s", describe_address(info->si_addr).c_str());
}

}  // namespace

void fault(const char* format, ...) {
  const Index &block = position.block, &thread = position.thread;
  const int used =
      std::snprintf(problem, sizeof problem, "%.200s, block (%u, %u, %u), thread (%u, %u, %u): ", launch->kernel->name,
                    block.x, block.y, block.z, thread.x, thread.y, thread.z);
  va_list values;
  va_start(values, format);
  std::vsnprintf(problem + used, sizeof problem - used, format, values);
  va_end(values);
  siglongjmp(on_fault, 1);
}

void note_progress() { idle_polls = 0; }

void let_others_run() {
  threads[current].waits_at = "a barrier's phase";
  if (++idle_polls > 100 * kMostThreads) report_deadlock();
  warps[current / kWarp].polling |= 1u << current % kWarp;
  run_next();
}

int thread_in_block() { return current; }

void meet_in_warp(const char* name, unsigned mask, WarpOperation operation, void* operands) {
  const unsigned w = unsigned(current) / kWarp, lane = unsigned(current) % kWarp;
  if (!(mask >> lane & 1)) fault("the mask %#x of %s lacks the lane itself", mask, name);
  Thread& thread = threads[current];
  thread.mask = mask, thread.operation = operation, thread.waits_at = name;
  warps[w].operands[lane] = operands;
  warps[w].waiting |= 1u << lane;
  finish_meeting(w, thread);
  run_next();
}

int block_barrier(int number, int expected, bool waits, Reduction reduction, bool vote) {
  if (number < 0 || number >= kBarriers || expected % kWarp) fault("no barrier %d for %d threads", number, expected);
  Barrier& barrier = barriers[number];
  Thread& thread = threads[current];
  barrier.expected = expected;
  barrier.arrived += 1, barrier.votes += vote;
  thread.waits_at = "a block's barrier";
  if (waits) barrier.waiting[current / kWarp] |= 1u << current % kWarp;
  finish_barrier(barrier);
  if (waits) run_next();
  if (reduction == Reduction::count) return thread.votes;
  return reduction == Reduction::all ? thread.votes == thread.voters : thread.votes > 0;
}

std::string run_grid(const Launch& given, void* const* given_arguments) {
  launch = &given, arguments = given_arguments;
  const Index size = position.threads = given.threads, blocks = position.blocks = given.blocks;
  for (unsigned t = 0; t < size.x * size.y * size.z; ++t)
    threads[t].index = {t % size.x, t / size.x % size.y, t / size.x / size.y};
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : kSignals) sigaction(signal, &action, &earlier_actions[signal]);
  problem[0] = 0;
  runs_kernel = true;
  if (sigsetjmp(on_fault, 1) == 0) {
    for (Size b = 0; b < Size(blocks.x) * blocks.y * blocks.z; ++b) {
      position.block = {unsigned(b % blocks.x), unsigned(b / blocks.x % blocks.y), unsigned(b / blocks.x / blocks.y)};
      run_block();
    }
  }
  runs_kernel = false;
  for (const int signal : kSignals) sigaction(signal, &earlier_actions[signal], nullptr);
  return problem;
}

}  // namespace emulator
