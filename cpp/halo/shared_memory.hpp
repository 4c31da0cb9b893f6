#pragma once

#include <string>

namespace freshet::halo {

// Zeroed memory that other processes of this user and machine can map by its name.
class SharedMemory {
 public:
  explicit SharedMemory(size_t bytes);
  // Another process's.
  explicit SharedMemory(const std::string& name);
  SharedMemory(const SharedMemory&) = delete;
  ~SharedMemory();

  char* data() const { return data_; }
  const std::string& name() const { return name_; }
  // Removes the name, so that nothing is left behind if the process is killed.
  void unlink();
  // Whether the process that made it has destroyed its object, or has ended.
  bool is_abandoned() const;

 private:
  SharedMemory() = default;
  void map();

  std::string name_;
  int file_ = -1;
  char* data_ = nullptr;
  size_t bytes_ = 0;
  bool owns_name_ = false;
};

}  // namespace freshet::halo
