// What the lanes of a warp do together. The fragments' layouts are those of the PTX manual's section on mma.
#include <cmath>
#include <cstring>

#include "threads.hpp"

namespace emulator {
namespace {

template <class Operands, class Visit>
void for_lanes(unsigned lanes, void* const* operands, Visit visit) {
  for (; lanes; lanes &= lanes - 1) {
    const int lane = __builtin_ctz(lanes);
    visit(lane, *static_cast<Operands*>(operands[lane]));
  }
}

void require_whole_warp(unsigned lanes, const char* name) {
  if (lanes != kAllLanes) fault("%s needs a whole warp, but the lanes %#x have exited", name, ~lanes);
}

struct Product {
  Element element;
  int m, k;
  Bits* registers;
};

template <Element kElement>
double element_of(Bits word, int half) {
  if (kElement == Element::f16) return from_f16(word >> 16 * half);
  if (kElement == Element::bf16) return from_bf16(word >> 16 * half);
  if (kElement == Element::tf32) return bit_cast<float>(unsigned(word) & ~0x1FFFu);
  return bit_cast<double>(word);
}

template <Element kElement>
void multiply(unsigned lanes, void* const* operands) {
  require_whole_warp(lanes, "mma");
  constexpr bool kDouble = kElement == Element::f64;
  constexpr int kPacked = kElement == Element::f16 || kElement == Element::bf16 ? 2 : 1;
  const Product& shape = *static_cast<Product*>(operands[0]);
  const int halves = shape.m / 8, of_b = shape.k / (4 * kPacked), of_a = halves * of_b;
  double a[16][16], b[16][8], c[16][8];
  for_lanes<Product>(lanes, operands, [&](int lane, Product& own) {
    const int group = lane / 4, within = lane % 4;
    for (int step = 0; step < of_b; ++step) {
      for (int e = 0; e < kPacked; ++e) {
        const int k = (4 * step + within) * kPacked + e;
        for (int h = 0; h < halves; ++h)
          a[group + 8 * h][k] = element_of<kElement>(own.registers[step * halves + h], e);
        b[k][group] = element_of<kElement>(own.registers[of_a + step], e);
      }
    }
    for (int i = 0; i < 2 * halves; ++i) {
      const Bits sum = own.registers[of_a + of_b + i];
      c[group + i / 2 * 8][2 * within + i % 2] = kDouble ? bit_cast<double>(sum) : bit_cast<float>(sum);
    }
  });
  for (int k = 0; k < shape.k; ++k) {
    for (int row = 0; row < shape.m; ++row) {
      for (int column = 0; column < 8; ++column) c[row][column] = std::fma(a[row][k], b[k][column], c[row][column]);
    }
  }
  for_lanes<Product>(lanes, operands, [&](int lane, Product& own) {
    for (int i = 0; i < 2 * halves; ++i) {
      const double sum = c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
      own.registers[of_a + of_b + i] = kDouble ? bit_cast<Bits>(sum) : truncated(sum);
    }
  });
}

}  // namespace

float from_f16(Bits bits) { return bit_cast<_Float16>(bits); }
Bits to_f16(double value) {
  return bit_cast<unsigned short>(float(value) == value ? _Float16(float(value)) : _Float16(value));
}

Bits to_bf16(float value) {
  const unsigned bits = bit_cast<unsigned>(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

void warp_barrier(unsigned mask) {
  meet_in_warp("__syncwarp", mask, [](unsigned, void* const*) {}, nullptr);
}

Bits shuffle(Shuffle mode, unsigned mask, Bits value, int operand, int width) {
  if (width < 1 || width > kWarp || (width & (width - 1))) fault("a shuffle's width is %d", width);
  const int lane = thread_in_block() % kWarp, first = lane & -width, last = first + width - 1;
  operand &= kWarp - 1;
  int source = first + (operand & (width - 1));
  if (mode == Shuffle::up) source = lane - operand < first ? lane : lane - operand;
  if (mode == Shuffle::down) source = lane + operand > last ? lane : lane + operand;
  if (mode == Shuffle::bfly) source = (lane ^ operand) > last ? lane : lane ^ operand;
  struct Exchange {
    Bits given, taken;
    int source;
  } exchange{value, 0, source};
  const WarpOperation operation = [](unsigned lanes, void* const* operands) {
    for_lanes<Exchange>(lanes, operands, [&](int lane, Exchange& own) {
      if (!(lanes >> own.source & 1))
        fault("lane %d shuffles from lane %d, which has exited or is not in the mask", lane, own.source);
      own.taken = static_cast<Exchange*>(operands[own.source])->given;
    });
  };
  meet_in_warp("a shuffle", mask, operation, &exchange);
  return exchange.taken;
}

unsigned ballot(unsigned mask, bool vote) {
  unsigned votes = vote;
  const WarpOperation operation = [](unsigned lanes, void* const* operands) {
    unsigned all = 0;
    for_lanes<unsigned>(lanes, operands, [&](int lane, unsigned own) { all |= own << lane; });
    for_lanes<unsigned>(lanes, operands, [&](int, unsigned& own) { own = all; });
  };
  meet_in_warp("a vote", mask, operation, &votes);
  return votes;
}

unsigned gather(unsigned mask, Bits value, Bits* values) {
  struct Gathering {
    Bits value, *values;
    unsigned lanes;
  } gathering{value, values, 0};
  const WarpOperation operation = [](unsigned lanes, void* const* operands) {
    Bits all[kWarp] = {};
    for_lanes<Gathering>(lanes, operands, [&](int lane, Gathering& own) { all[lane] = own.value; });
    for_lanes<Gathering>(lanes, operands, [&](int, Gathering& own) {
      std::memcpy(own.values, all, sizeof all);
      own.lanes = lanes;
    });
  };
  meet_in_warp("a match or a reduction", mask, operation, &gathering);
  return gathering.lanes;
}

void multiply_matrices(Element element, int m, int k, Bits* registers) {
  static constexpr WarpOperation kOperations[] = {multiply<Element::f16>, multiply<Element::bf16>,
                                                  multiply<Element::tf32>, multiply<Element::f64>};
  Product product{element, m, k, registers};
  meet_in_warp("mma", kAllLanes, kOperations[int(element)], &product);
}

void move_matrices(bool stores, int count, bool transposed, Bits address, Bits* registers) {
  struct Move {
    bool stores, transposed;
    int count;
    Bits address, *registers;
  } move{stores, transposed, count, address, registers};
  const WarpOperation operation = [](unsigned lanes, void* const* operands) {
    require_whole_warp(lanes, "ldmatrix or stmatrix");
    for (int matrix = 0; matrix < static_cast<Move*>(operands[0])->count; ++matrix) {
      unsigned short* rows[8];
      for (int row = 0; row < 8; ++row)
        rows[row] =
            static_cast<unsigned short*>(shared_pointer(static_cast<Move*>(operands[8 * matrix + row])->address, 16));
      for_lanes<Move>(lanes, operands, [&](int lane, Move& own) {
        const int row = lane / 4, column = lane % 4 * 2;
        unsigned short& low = own.transposed ? rows[column][row] : rows[row][column];
        unsigned short& high = own.transposed ? rows[column + 1][row] : rows[row][column + 1];
        Bits& pair = own.registers[matrix];
        if (own.stores) {
          low = pair, high = pair >> 16;
        } else {
          pair = low | unsigned(high) << 16;
        }
      });
    }
  };
  meet_in_warp("ldmatrix or stmatrix", kAllLanes, operation, &move);
}

Bits transpose_matrix(Bits pair) {
  Bits pairs[kWarp];
  require_whole_warp(gather(kAllLanes, pair, pairs), "movmatrix");
  const int lane = thread_in_block() % kWarp, source = lane % 4 * 8 + lane / 8, shift = lane / 4 % 2 * 16;
  return (pairs[source] >> shift & 0xFFFF) | (pairs[source + 4] >> shift & 0xFFFF) << 16;
}

}  // namespace emulator
