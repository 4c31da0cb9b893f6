#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace freshet {

// A .freshet file that stays open, so that its largest tensors need not be held. It may be deleted or replaced
// meanwhile. One that is overwritten makes `read` fail, which checks each block against its first reading.
class OpenFile {
 public:
  // The caller keeps its own descriptor.
  explicit OpenFile(int descriptor);
  OpenFile(const OpenFile&) = delete;
  ~OpenFile();

  size_t size() const { return size_; }
  // Up to this many of its first bytes.
  std::string start(size_t size) const;
  // The CRC-32 of all from `offset` on. It must come before `read`, which then serves only that part.
  uint32_t checksum(size_t offset, uint32_t previous);
  void read(size_t offset, size_t size, char* to) const;
  void read_unchecked(size_t offset, size_t size, char* to) const;

 private:
  int descriptor_;
  size_t size_ = 0, checked_from_ = 0;
  std::vector<uint32_t> running_checksums_;  // before each block, and after the last
};

}  // namespace freshet
