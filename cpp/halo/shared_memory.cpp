#include "halo/shared_memory.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "support/error.hpp"

namespace freshet::halo {
namespace {

// Gives zero or an error's number. Pages that are only promised would end the process with SIGBUS once they run out.
int reserve(int file, size_t bytes) {
  // MPI's pages are of that kind, so a small /dev/shm, such as a container's, must stay half empty.
  constexpr size_t kSmall = size_t(1) << 16, kEnoughForOthers = size_t(1) << 30;
  if (struct statvfs room; bytes > kSmall && fstatvfs(file, &room) == 0) {
    const size_t free = room.f_bavail * room.f_frsize, all = room.f_blocks * room.f_frsize;
    if (free < bytes + std::min(all / 2, kEnoughForOthers)) return ENOSPC;
  }
#ifdef __linux__
  int error;
  while ((error = posix_fallocate(file, 0, off_t(bytes))) == EINTR) continue;
  return error;
#else
  return ftruncate(file, off_t(bytes)) == 0 ? 0 : errno;
#endif
}

}  // namespace

// Both delegate, so that the destructor runs if they throw.

SharedMemory::SharedMemory(size_t bytes) : SharedMemory() {
  std::random_device random;
  name_ = text("/dev/shm/freshet-", getpid(), "-", random(), "-", random());
  bytes_ = bytes;
  file_ = open(name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  owns_name_ = file_ >= 0;
  // The system releases the lock however the process ends.
  if (const int error = file_ < 0 || flock(file_, LOCK_EX) != 0 ? errno : reserve(file_, bytes)) {
    fail(FRESHET_BAD_DEVICE, "/dev/shm can't give ", bytes / 1'000'000 + 1, " MB (", std::strerror(error),
         "). Give the job or its container more shared memory.");
  }
  map();
}

SharedMemory::SharedMemory(const std::string& name) : SharedMemory() {
  name_ = name;
  file_ = open(name.c_str(), O_RDWR | O_CLOEXEC);
  if (file_ < 0) {
    fail(FRESHET_BAD_DEVICE, "Another rank's shared memory can't be opened (", std::strerror(errno),
         "). Let the ranks of a node share /dev/shm.");
  }
  bytes_ = size_t(lseek(file_, 0, SEEK_END));
  map();
}

SharedMemory::~SharedMemory() {
  unlink();
  if (data_) munmap(data_, bytes_);
  if (file_ >= 0) close(file_);
}

void SharedMemory::map() {
  void* address = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  data_ = static_cast<char*>(address);
}

void SharedMemory::unlink() {
  if (std::exchange(owns_name_, false)) ::unlink(name_.c_str());
}

bool SharedMemory::is_abandoned() const { return flock(file_, LOCK_SH | LOCK_NB) == 0; }

}  // namespace freshet::halo
