#include "model/open_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "support/checksum.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

constexpr size_t kBlock = 32 << 10;

[[noreturn]] void fail_changed() {
  fail(FRESHET_BAD_MODEL, "The model's .freshet file has been overwritten since it was loaded. Load it again.");
}

}  // namespace

OpenFile::OpenFile(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    fail(FRESHET_BAD_ARGUMENT, "The model's descriptor is not that of an open, regular file.");
  }
  size_ = size_t(status.st_size);
  descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (descriptor_ < 0) fail(FRESHET_BAD_MODEL, "The model's file can't be kept open: ", std::strerror(errno), ".");
}

OpenFile::~OpenFile() { close(descriptor_); }

std::string OpenFile::start(size_t size) const {
  std::string bytes(std::min(size, size_), '\0');
  read_unchecked(0, bytes.size(), bytes.data());
  return bytes;
}

uint32_t OpenFile::checksum(size_t offset, uint32_t previous) {
  checked_from_ = offset;
  running_checksums_ = {previous};
  std::vector<char> block(kBlock);
  for (; offset < size_; offset += kBlock) {
    const size_t size = std::min(kBlock, size_ - offset);
    read_unchecked(offset, size, block.data());
    running_checksums_.push_back(crc32({block.data(), size}, running_checksums_.back()));
  }
  return running_checksums_.back();
}

void OpenFile::read(size_t offset, size_t size, char* to) const {
  std::vector<char> block(kBlock);
  while (size > 0) {
    const size_t index = (offset - checked_from_) / kBlock, first = checked_from_ + index * kBlock;
    const size_t length = std::min(kBlock, size_ - first), wanted = std::min(size, first + length - offset);
    read_unchecked(first, length, block.data());
    if (crc32({block.data(), length}, running_checksums_[index]) != running_checksums_[index + 1]) fail_changed();
    std::memcpy(to, block.data() + (offset - first), wanted);
    offset += wanted, to += wanted, size -= wanted;
  }
}

void OpenFile::read_unchecked(size_t offset, size_t size, char* to) const {
  while (size > 0) {
    const ssize_t count = pread(descriptor_, to, size, off_t(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) {
      fail(FRESHET_BAD_MODEL, "The model's .freshet file can't be read: ", std::strerror(errno), ". Load it again.");
    }
    if (count == 0) fail_changed();
    offset += count, to += count, size -= count;
  }
}

}  // namespace freshet
