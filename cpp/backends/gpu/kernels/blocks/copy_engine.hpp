// Hopper's copies from global to shared memory, which one thread starts, and the barriers that wait for them.
#pragma once

#include "backends/gpu/kernels/blocks/memory.hpp"

namespace freshet::cuda {

// In shared memory. A phase ends when so many threads have arrived, and all bytes that they expect.
class alignas(8) PhaseBarrier {
 public:
  // By one thread. share_barriers() must follow.
  FRESHET_INLINE void set_up(int threads) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(threads) : "memory");
  }

  FRESHET_INLINE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }

  FRESHET_INLINE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // Once this thread's copy_async()s are done.
  FRESHET_INLINE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Until the end of this phase, which is the present one or the one before. Phase -1 has ended at the start.
  FRESHET_INLINE void await(unsigned phase) const {
    for (unsigned done = 0; !done;) {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(done)
                   : "r"(address()), "r"(phase % 2)
                   : "memory");
    }
  }

  FRESHET_INLINE unsigned address() const { return shared_address(this); }

 private:
  unsigned long long state_;
};

// Slots in shared memory that are filled and read in turn. `use` counts through all of them, round after round.
template <int kSlots>
struct Ring {
  PhaseBarrier full[kSlots], empty[kSlots];

  FRESHET_INLINE void set_up(int fillers, int readers) {
    for (int slot = 0; slot < kSlots; ++slot) full[slot].set_up(fillers), empty[slot].set_up(readers);
  }
  // These two return the slot.
  FRESHET_INLINE int await_empty(unsigned use) { return empty[use % kSlots].await(use / kSlots - 1), use % kSlots; }
  FRESHET_INLINE int await_full(unsigned use) { return full[use % kSlots].await(use / kSlots), use % kSlots; }
};

// `memory` is the block's, whose swizzled lines need this alignment.
FRESHET_INLINE void share_barriers(const void* memory) {
  if (shared_address(memory) % 1024 != 0) __trap();
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

// In a block of kHopperThreads, the last group only starts copies, and gives the others most of its registers. Returns
// whether this thread is one of those.
template <int kSupplierRegisters>
FRESHET_INLINE bool is_worker() {
  if (__shfl_sync(kAllLanes, threadIdx.x, 0) < kHopperWorkers) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(252 - kSupplierRegisters / 2));
    return true;
  }
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kSupplierRegisters));
  return false;
}

FRESHET_INLINE void copy_bytes(void* to, const void* from, int bytes, PhaseBarrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(from), "r"(bytes), "r"(barrier.address())
               : "memory");
}

// The box of the map's matrix that starts at this entry. Rows past the matrix's end are zeros.
FRESHET_INLINE void copy_box(void* to, const TensorMap& map, int column, int row, PhaseBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          shared_address(to)),
      "l"(&map), "r"(column), "r"(row), "r"(barrier.address())
      : "memory");
}

}  // namespace freshet::cuda
