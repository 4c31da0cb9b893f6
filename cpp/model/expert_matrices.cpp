#include "model/expert_matrices.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "support/host_memory.hpp"

namespace freshet {
namespace {

constexpr int kMergesFromFile = 3;
constexpr size_t kChunk = 1 << 20;  // bytes

// Four experts at a time, which spares most loads and stores of the sums. The order of the additions is the experts'.
template <class Entry>
void add_experts(std::vector<double>& sums, const double* shares, int experts, const Entry* entries) {
  const size_t size = sums.size();
  double* __restrict to = sums.data();
  for (; experts >= 4; experts -= 4, shares += 4, entries += 4 * size) {
    const double a = shares[0], b = shares[1], c = shares[2], d = shares[3];
    for (size_t i = 0; i < size; ++i) {
      to[i] = to[i] + a * entries[i] + b * entries[size + i] + c * entries[2 * size + i] + d * entries[3 * size + i];
    }
  }
  for (; experts > 0; --experts, ++shares, entries += size) {
    const double share = *shares;
    for (size_t i = 0; i < size; ++i) to[i] += share * entries[i];
  }
}

template <class Entry>
bool are_finite(const Entry* entries, size_t count) {
  int faults = 0;
  for (size_t i = 0; i < count; ++i) {
    faults |=
        !(entries[i] <= std::numeric_limits<Entry>::max()) | !(entries[i] >= std::numeric_limits<Entry>::lowest());
  }
  return !faults;
}

}  // namespace

ExpertMatrices::ExpertMatrices(StoredTensor tensor) : stored_(std::move(tensor)) {
  if (stored_.file) return;
  require_host_memory(stored_.size);
  held_.reset(new char[stored_.size]);
  std::memcpy(held_.get(), std::exchange(stored_.bytes, {}).data(), stored_.size);
}

bool ExpertMatrices::is_finite() const {
  return stored_.with_type([&](auto zero) {
    using Entry = decltype(zero);
    if (!stored_.file) return are_finite(reinterpret_cast<const Entry*>(held_.get()), stored_.size / sizeof(Entry));
    std::vector<Entry> entries(kChunk / sizeof(Entry));
    for (size_t done = 0; done < stored_.size; done += kChunk) {
      const size_t size = std::min(kChunk, stored_.size - done);
      stored_.file->read_unchecked(stored_.offset + done, size, reinterpret_cast<char*>(entries.data()));
      if (!are_finite(entries.data(), size / sizeof(Entry))) return false;
    }
    return true;
  });
}

const char* ExpertMatrices::held() const {
  const std::lock_guard lock(mutex_);
  if (!held_ && ++merges_ > kMergesFromFile && stored_.file->size() < free_host_memory() / 2) {
    std::unique_ptr<char[]> bytes(new char[stored_.size]);
    stored_.file->read(stored_.offset, stored_.size, bytes.get());
    held_ = std::move(bytes);
  }
  return held_.get();
}

Tensor ExpertMatrices::merged(const std::vector<double>& mixture) const {
  const int experts = stored_.shape[0], rows = stored_.shape[1], columns = stored_.shape[2];
  Tensor result{{rows, columns}, std::vector<double>(size_t(rows) * columns)};
  const double whole = 1, *shares = experts == 1 ? &whole : mixture.data();
  const char* bytes = held();
  stored_.with_type([&](auto zero) {
    using Entry = decltype(zero);
    if (bytes) return add_experts(result.values, shares, experts, reinterpret_cast<const Entry*>(bytes));
    const size_t each = stored_.size / experts;
    std::vector<Entry> entries(std::min(experts, 4) * result.values.size());
    for (int first = 0; first < experts; first += 4) {
      const int count = std::min(4, experts - first);
      stored_.file->read(stored_.offset + first * each, count * each, reinterpret_cast<char*>(entries.data()));
      add_experts(result.values, shares + first, count, entries.data());
    }
  });
  return result;
}

}  // namespace freshet
