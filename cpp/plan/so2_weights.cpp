#include "plan/so2_weights.hpp"

#include <algorithm>
#include <cstdlib>

#include "plan/frame_kernels.hpp"
#include "plan/kernel_weights.hpp"
#include "plan/weight_tiles.hpp"
#include "plan/wide_maps.hpp"
#include "support/host_memory.hpp"

namespace freshet {
namespace {

constexpr size_t kAlignment = 64;  // entries
// With tensor cores, a merge takes far longer than a small structure's forces. Without, it takes less.
constexpr size_t kMostEarlierMixtures = 3, kMostEarlierTiledMixtures = 24;
// Of the available memory, for the mixtures in use and for the earlier ones.
constexpr double kShareInUse = 0.5, kEarlierShare = 0.1;

}  // namespace

template <class T>
So2Weights<T>::So2Weights(const Program& program, WeightMemory& memory) : program_(program), memory_(memory) {
  for (int kernel = 0; kernel < int(program.kernels.size()); ++kernel) {
    const auto* map = std::get_if<Map>(&program.kernels[kernel]);
    if (!map || !map->so2) continue;
    places_[kernel] = size_;
    size_ += (map->shared_size + kAlignment - 1) / kAlignment * kAlignment;
  }
}

template <class T>
void So2Weights<T>::prepare(const Composition& composition, const std::function<size_t()>& available, ThreadPool& pool,
                            const Interrupt& interrupt) {
  if (places_.empty()) return;
  composition_ = &composition;
  in_use_.clear();
  const auto& mixtures = composition.mixtures;
  const auto find = [&](const std::vector<double>& mixture) {
    return std::find_if(held_.begin(), held_.end(), [&](const Merged& each) { return each.mixture == mixture; });
  };
  size_t found = 0;
  for (const std::vector<double>& mixture : mixtures) {
    const auto merged = find(mixture);
    if (merged != held_.end()) held_.splice(held_.begin(), held_, merged), ++found;
  }
  if (found < mixtures.size()) {
    const size_t room = available(), each = size_ * sizeof(T), needed = size_t(mixtures.size() * each / kShareInUse);
    if (mixtures.size() > 1 && needed > room) throw Shortage{needed, room, double(room) / double(needed)};
    const Map& map = std::get<Map>(program_.kernels[places_.begin()->first]);
    const size_t most = map.tiled || map.wide ? kMostEarlierTiledMixtures : kMostEarlierMixtures;
    held_.resize(std::min(held_.size(), found + std::min(most, size_t(kEarlierShare * room / each))));
  }
  for (const std::vector<double>& mixture : mixtures) {
    if (find(mixture) == held_.end()) held_.push_front({mixture, merge(mixture, pool, interrupt)});
  }
  for (const std::vector<double>& mixture : mixtures) in_use_.push_back(find(mixture)->weights.data());
}

template <class T>
WeightArray<T> So2Weights<T>::merge(const std::vector<double>& mixture, ThreadPool& pool,
                                    const Interrupt& interrupt) const {
  require_host_memory(size_ * sizeof(T));
  // Unlike a vector's, these zeros are first touched by the threads that fill them.
  const std::unique_ptr<T, void (*)(void*)> staged(static_cast<T*>(std::calloc(size_, sizeof(T))), std::free);
  if (!staged) throw std::bad_alloc();
  const std::vector<Operator>& operators = program_.model->operators;
  pool.run(int(operators.size()), interrupt, [&](int index, int) {
    const auto* op = std::get_if<So2Linear>(&operators[index]);
    if (!op) return;
    const So2Linear::Matrices matrices = op->merged(mixture);
    for (const auto& [kernel, place] : places_) {
      const Map& planned = std::get<Map>(program_.kernels[kernel]);
      if (planned.so2 != op) continue;
      std::deque<Tensor> pieces;
      Map map =
          describe_so2_map(*program_.model, {*op, planned.sum, planned.transposed}, program_.panel, &matrices, &pieces);
      if (planned.tiled) consider_tiles(map);
      if (planned.wide) make_wide(map);
      pack_shared(program_, std::move(map), staged.get() + place);
    }
  });
  WeightArray<T> weights(memory_, size_);
  weights.write(0, staged.get(), size_);
  return weights;
}

template class So2Weights<float>;
template class So2Weights<double>;

}  // namespace freshet
