#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace freshet {

// zlib's CRC-32, eight bytes at a time.
inline uint32_t crc32(std::string_view bytes, uint32_t previous = 0) {
  static const auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> result{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t remainder = byte;
      for (auto& table : result) {
        for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1) ^ (remainder & 1 ? 0xEDB88320u : 0);
        table[byte] = remainder;
      }
    }
    return result;
  }();
  uint32_t state = ~previous;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    uint32_t next = 0;
    for (int i = 0; i < 8; ++i) next ^= tables[7 - i][uint8_t(uint8_t(bytes[i]) ^ (i < 4 ? state >> 8 * i : 0))];
    state = next;
  }
  for (const char byte : bytes) state = (state >> 8) ^ tables[0][uint8_t(uint8_t(byte) ^ state)];
  return ~state;
}

}  // namespace freshet
