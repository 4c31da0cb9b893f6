// Hopper's barriers in shared memory, its copy engine, and wgmma with its second factor in shared memory.
#include <cstring>

#include "threads.hpp"

namespace emulator {
namespace {

struct PhaseBarrier {
  int bytes;
  unsigned threads : 15, awaited : 15, parity : 1;
};

// What the stand-in keeps in a CUtensorMap.
struct Matrix {
  const float* data;
  Size columns, rows;
  unsigned box_rows;
};

constexpr int kLine = 128;

PhaseBarrier& barrier_at(Bits address) { return *static_cast<PhaseBarrier*>(shared_pointer(address, 8)); }

Bits swizzled(Bits address) { return address ^ (address / kLine % 8 * 16); }

// Sixteen entries of a line of the factor that a descriptor gives.
void read_line(Bits descriptor, int line, float* entries) {
  if (descriptor >> 62 != 1) fault("a wgmma's factor lacks the 128-byte swizzle");
  const Bits address = (descriptor & 0x3FFF) * 16 + line / 8 * (descriptor >> 32 & 0x3FFF) * 16 + line % 8 * kLine;
  for (int half = 0; half < 2; ++half) {
    const auto* eight = static_cast<const _Float16*>(shared_pointer(swizzled(address + 16 * half), 16));
    for (int i = 0; i < 8; ++i) entries[8 * half + i] = eight[i];
  }
}

struct Product {
  Bits *a, b, *sums;
  int words_of_a, columns;
  bool adds;
};

}  // namespace

void set_up_phases(Bits barrier, unsigned threads) { barrier_at(barrier) = {0, threads, threads, 0}; }

void arrive_in_phase(Bits address, int threads, int bytes) {
  PhaseBarrier& barrier = barrier_at(address);
  barrier.bytes += bytes;
  barrier.awaited -= threads;
  if (barrier.awaited == 0 && barrier.bytes == 0) barrier.awaited = barrier.threads, barrier.parity ^= 1;
  note_progress();
}

void wait_for_phase(Bits barrier, unsigned parity) {
  while (barrier_at(barrier).parity == parity) let_others_run();
  // A warp's lanes do this in step, so that none misses a phase.
  warp_barrier(kAllLanes);
}

void copy_in_bulk(Bits to, Bits from, int bytes, Bits barrier) {
  shared_pointer(to + bytes - 16, 16);
  std::memcpy(shared_pointer(to, 16), global_pointer(from, 16), bytes);
  arrive_in_phase(barrier, 0, -bytes);
}

void copy_box_in_bulk(Bits to, Bits map, int column, int row, Bits barrier) {
  Matrix matrix;
  std::memcpy(&matrix, reinterpret_cast<void*>(map), sizeof matrix);
  for (Size i = 0; i < matrix.box_rows * kLine; i += 16) {
    void* place = shared_pointer(swizzled(to + i), 16);
    const Size own = row + i / kLine;
    own < matrix.rows ? std::memcpy(place, matrix.data + own * matrix.columns + column + i % kLine / 4, 16)
                      : std::memset(place, 0, 16);
  }
  arrive_in_phase(barrier, 0, -int(matrix.box_rows) * kLine);
}

void multiply_group_matrices(int words_of_a, int columns, Bits b, bool adds, Bits* registers) {
  Product product{registers, b, registers + words_of_a, words_of_a, columns, adds};
  const WarpOperation operation = [](unsigned, void* const* operands) {
    const Product& first = *static_cast<Product*>(operands[0]);
    float rows[16][16], columns[128][16];
    for (int row = 0; row < 16 && first.words_of_a == 1; ++row)
      read_line(*first.a, thread_in_block() / kWarp % 4 * 16 + row, rows[row]);
    for (int i = 0; i < 256 && first.words_of_a == 4; ++i) {
      const int row = i / 16, k = i % 16;
      const Bits word = static_cast<Product*>(operands[row % 8 * 4 + k % 8 / 2])->a[k / 8 * 2 + row / 8];
      rows[row][k] = from_f16(word >> k % 2 * 16);
    }
    for (int column = 0; column < first.columns; ++column) read_line(first.b, column, columns[column]);
    for (int lane = 0; lane < kWarp; ++lane) {
      Bits* own = static_cast<Product*>(operands[lane])->sums;
      for (int i = 0; i < first.columns / 2; ++i) {
        const float *row = rows[lane / 4 + i / 2 % 2 * 8], *column = columns[i / 4 * 8 + lane % 4 * 2 + i % 2];
        double sum = first.adds ? bit_cast<float>(own[i]) : 0;
        for (int k = 0; k < 16; ++k) sum += row[k] * column[k];
        own[i] = truncated(sum);
      }
    }
  };
  meet_in_warp("wgmma", kAllLanes, operation, &product);
}

extern "C" int cuTensorMapEncodeTiled(void* map, int, unsigned, const float* data, const Size* sizes, const Size*,
                                      const unsigned* box, const unsigned*, int, int, int, int) {
  const Matrix matrix{data, sizes[0], sizes[1], box[1]};
  std::memcpy(map, &matrix, sizeof matrix);
  return sizes[1] == 0 || Size(data) % 16 != 0 || Size(map) % 64 != 0;
}

}  // namespace emulator
