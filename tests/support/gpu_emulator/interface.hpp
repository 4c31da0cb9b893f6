// What compiled kernels call in the stand-in driver. Like NVRTC's sources, this uses no standard library.
#pragma once

namespace emulator {

using Bits = unsigned long long;  // a register of any type
using Size = unsigned long;

struct Index {
  unsigned x, y, z;
};

struct Position {
  Index thread, block, threads, blocks;
};
extern Position position;  // of the thread that is running

struct Kernel {
  const char* name;
  void (*call)(void* const* arguments);
  int most_threads, parameters;
  Size sizes[64];
};
void add_kernel(const Kernel& kernel);

// Ends the launch, and makes the stream's next wait fail with this message.
[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));

enum class Reduction { count, all, any };
int block_barrier(int barrier, int threads, bool waits, Reduction reduction = Reduction::count, bool vote = false);

enum class Shuffle { idx, up, down, bfly };
void warp_barrier(unsigned mask);
Bits shuffle(Shuffle mode, unsigned mask, Bits value, int lane, int width);
unsigned ballot(unsigned mask, bool vote);
// Gives each lane's value to all of them, and returns the lanes that took part.
unsigned gather(unsigned mask, Bits value, Bits* values);

enum class Element { f16, bf16, tf32, f64 };
// The registers are those of A, B and C in turn. D replaces C.
void multiply_matrices(Element element, int m, int k, Bits* registers);
void move_matrices(bool stores, int count, bool transposed, Bits address, Bits* registers);
Bits transpose_matrix(Bits pair);

void copy_async(Bits to, Bits from, int bytes, int given);
void commit_copies();
void wait_for_copies(int groups_left);

// In hopper.cpp. A `barrier` is the shared address of an mbarrier.
void set_up_phases(Bits barrier, unsigned threads);
void arrive_in_phase(Bits barrier, int threads, int bytes);
void wait_for_phase(Bits barrier, unsigned parity);
void copy_in_bulk(Bits to, Bits from, int bytes, Bits barrier);
void copy_box_in_bulk(Bits to, Bits map, int column, int row, Bits barrier);
// The registers are A's descriptor or its four words, and then the sums.
void multiply_group_matrices(int words_of_a, int columns, Bits b, bool adds, Bits* registers);

extern char dynamic_shared[];
bool declare_shared(const volatile void* variable, Size bytes, Size alignment);
Size to_shared(const volatile void* pointer);
// Both check the alignment, and the first also the bounds.
void* shared_pointer(Bits address, Size bytes);
void* global_pointer(Bits address, Size bytes);

template <class To, class From>
__attribute__((always_inline)) inline To bit_cast(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

float from_f16(Bits bits);
Bits to_f16(double value);
inline float from_bf16(Bits bits) { return bit_cast<float>(unsigned(bits) << 16); }
Bits to_bf16(float value);

}  // namespace emulator
