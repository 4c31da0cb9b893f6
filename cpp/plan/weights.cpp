#include "plan/weights.hpp"

#include <algorithm>
#include <bitset>

#include "model/elements.hpp"
#include "support/error.hpp"
#include "support/host_memory.hpp"

namespace freshet {
namespace {

// The most work memory for direct networks, in bytes and as a share of what is available.
constexpr size_t kMostChunkBytes = size_t(256) << 20;
constexpr double kMostChunkShare = 1.0 / 8;

template <class T>
std::vector<T> zeros(size_t size) {
  require_host_memory(size * sizeof(T));
  return std::vector<T>(size);
}

// Its share of the pair basis's table.
int pair_basis_columns(const Kernel& kernel) {
  const auto columns = [](const auto* each) { return each && each->matrix ? each->blocks * each->channels : 0; };
  return columns(std::get_if<Tabulated<Activating>>(&kernel)) + columns(std::get_if<Tabulated<Projection>>(&kernel));
}

}  // namespace

template <class T>
void Weights<T>::prepare(const Composition& composition, std::function<size_t()> available, ThreadPool& pool,
                         const Interrupt& interrupt) {
  try {
    if (slot_of_element_.empty()) start();
    add_elements(composition.elements, interrupt);
    so2_.prepare(composition, available, pool, interrupt);
    find_pairs(composition);
    TableRoom room{std::move(available), 0};
    for (const TableStore<T>& table : tables_) room.row_bytes += table.row_bytes();
    is_direct_ = false;
    if (budget_ && !budget_->buy(pairs_, composition, room, pool.size())) start_direct(room);
    try {
      cover(composition, room, pool, interrupt);
    } catch (const TableShortage&) {
      if (!budget_ || is_direct_) throw;
      budget_->give_up();
      start_direct(room);
      cover(composition, room, pool, interrupt);
    }
  } catch (const std::bad_alloc&) {
    // An array that moves is held twice for a moment, so a fresh start may fit where this did not.
    clear();
    throw;
  }
  slot_of_row_.resize(composition.rows);
  for (int row = 0; row < composition.rows; ++row) {
    slot_of_row_[row] = slot_of_element_[composition.elements[composition.species[row]]];
  }
}

template <class T>
void Weights<T>::start_direct(const TableRoom& room) {
  if (!direct_) {
    std::vector<const RadialFunctions*> networks;
    for (const TableStore<T>& table : tables_) {
      networks.push_back(table.functions().may_run_directly() ? &table.functions() : nullptr);
    }
    direct_.emplace(program_, networks, std::vector<TableReader>(entries_.begin(), entries_.end()),
                    shortcuts_.direct->tensor_cores, memory_);
    ++direct_version_;
  }
  direct_->set_species(element_of_slot_);
  chunk_bytes_ = std::min(kMostChunkBytes, size_t(kMostChunkShare * room.available()));
  is_direct_ = true;
}

template <class T>
void Weights<T>::cover(const Composition& composition, const TableRoom& room, ThreadPool& pool,
                       const Interrupt& interrupt) {
  choose_plans(composition, room, pool, interrupt);
  std::vector<bool> is_read(tables_.size());
  for (const Entry& entry : entries_) {
    if (entry.table >= 0 && entry.plan == ConvolutionPlan::splines) is_read[entry.table] = !runs_directly(entry.table);
  }
  const std::vector<ElementPairPlace> none;
  for (size_t t = 0; t < tables_.size(); ++t) tables_[t].cover(is_read[t] ? pairs_ : none, room, pool, interrupt);
}

template <class T>
void Weights<T>::choose_plans(const Composition& composition, const TableRoom& room, ThreadPool& pool,
                              const Interrupt& interrupt) {
  is_folded_ = false;
  for (Entry& entry : entries_) entry.plan = ConvolutionPlan::splines;
  if (composition.owned > most_atoms_with_shortcuts_) return;
  is_folded_ = fold_ && !runs_directly(entries_[fold_->site().convolution].table) &&
               fold_->prepare(composition.elements, slot_of_element_, composition.owned, pool, interrupt);
  if (is_folded_) entries_[fold_->site().convolution].plan = ConvolutionPlan::folded;
  for (const auto& [kernel, use] : shortcuts_.low_rank) {
    Entry& entry = entries_[kernel];
    if (entry.plan == ConvolutionPlan::folded || runs_directly(entry.table)) continue;
    if (!entry.low_rank) {
      RadialFunctions functions(*program_.model, std::get<Convolution>(program_.kernels[kernel]));
      entry.low_rank = std::make_unique<LowRankStore>(std::move(functions), use, *program_.model, memory_);
    }
    if (!entry.low_rank->cover(pairs_, most_senders_, room, pool, interrupt)) continue;
    if (entry.low_rank->pays() || composition.owned < shortcuts_.few_atoms) entry.plan = ConvolutionPlan::low_rank;
  }
}

template <class T>
bool Weights<T>::give_up_shortcuts(int atoms) {
  const size_t before = bytes().needed;
  most_atoms_with_shortcuts_ = std::min(most_atoms_with_shortcuts_, atoms / 2);
  for (Entry& entry : entries_) entry.low_rank.reset();
  if (fold_) fold_->clear();
  return bytes().needed < before;
}

template <class T>
void Weights<T>::trim() {
  so2_.trim();
  try {
    for (TableStore<T>& table : tables_) table.trim();
  } catch (const std::bad_alloc&) {
    clear();
    throw;
  }
}

template <class T>
WeightBytes Weights<T>::bytes() const {
  WeightBytes sum = so2_.bytes();
  for (const Entry& entry : entries_)
    sum.needed += entry.weights.bytes() + (entry.low_rank ? entry.low_rank->bytes() : 0);
  if (fold_) sum.needed += fold_->bytes();
  if (direct_) sum.needed += direct_->bytes();
  for (const TableStore<T>& table : tables_) {
    sum.needed += table.bytes().needed;
    sum.spare += table.bytes().spare;
  }
  return sum;
}

template <class T>
void Weights<T>::clear() {
  is_folded_ = is_direct_ = false;
  if (fold_) fold_->clear();
  so2_.trim();
  budget_.reset();
  direct_.reset();
  entries_.clear();
  tables_.clear();
  element_of_slot_.clear();
  slot_of_element_.clear();
}

template <class T>
void Weights<T>::start() {
  clear();
  const Model& model = *program_.model;
  const int elements = int(model.elements.size());
  const auto add_table = [&](RadialFunctions functions) {
    tables_.emplace_back(std::move(functions), elements, memory_);
    return int(tables_.size()) - 1;
  };
  int pair_basis_table = -1, next_column = 0;
  for (const Kernel& kernel : program_.kernels) {
    Entry& entry = entries_.emplace_back();
    entry.layout = weight_layout(program_, kernel);
    std::vector<T> shared = zeros<T>(entry.layout.shared);
    if (!shared.empty()) pack_shared(program_, kernel, shared.data());
    entry.weights = WeightArray<T>(memory_, shared.size());
    entry.weights.write(0, shared.data(), shared.size());

    if (const auto* convolution = std::get_if<Convolution>(&kernel)) {
      entry.table = add_table({model, *convolution});
    } else if (const auto* sum = std::get_if<PairSum>(&kernel); sum && sum->density) {
      entry.table = add_table({model, *sum->density});
    } else if (std::holds_alternative<EdgeSetup>(kernel)) {
      entry.table = pair_basis_table = add_table(RadialFunctions(program_));
    } else if (const int columns = pair_basis_columns(kernel)) {
      entry.table = pair_basis_table;
      entry.first_column = next_column;
      next_column += columns;
    }
  }
  if (const auto site = find_fold_site(program_); site && shortcuts_.fold && !fold_) {
    fold_.emplace(program_, *site, *shortcuts_.fold, memory_);
  }
  std::vector<const RadialFunctions*> by_pair;
  for (const TableStore<T>& table : tables_) {
    if (table.functions().may_run_directly()) by_pair.push_back(&table.functions());
  }
  if (shortcuts_.direct && !by_pair.empty()) budget_.emplace(model, by_pair, sizeof(T) == 8, shortcuts_.direct->speed);
  slot_of_element_.assign(elements, -1);
}

template <class T>
void Weights<T>::add_elements(const std::vector<int>& elements, const Interrupt& interrupt) {
  const auto is_new = [&](int element) { return slot_of_element_[element] < 0; };
  if (std::none_of(elements.begin(), elements.end(), is_new)) return;
  std::vector<int> all = element_of_slot_;
  std::copy_if(elements.begin(), elements.end(), std::back_inserter(all), is_new);
  for (size_t kernel = 0; kernel < entries_.size(); ++kernel) add_blocks(kernel, all, interrupt);
  // Only now, so that an interrupt leaves no slot with half of its weights.
  element_of_slot_ = std::move(all);
  for (size_t slot = 0; slot < element_of_slot_.size(); ++slot) slot_of_element_[element_of_slot_[slot]] = int(slot);
}

// `elements` has those that have slots, and then the new ones.
template <class T>
void Weights<T>::add_blocks(size_t kernel, const std::vector<int>& elements, const Interrupt& interrupt) {
  const WeightLayout& layout = entries_[kernel].layout;
  WeightArray<T>& weights = entries_[kernel].weights;
  if (layout.per_element == 0) return;
  const auto place_of = [&](size_t slot) { return layout.shared + slot * layout.per_element; };
  const size_t held = element_of_slot_.size();
  if (place_of(elements.size()) > weights.size()) {
    WeightArray<T> larger(memory_, place_of(std::clamp(held + held / 2, elements.size(), slot_of_element_.size())));
    larger.copy(0, weights, 0, place_of(held));
    weights = std::move(larger);
  }
  for (size_t slot = layout.by_pair ? 0 : held; slot < elements.size(); ++slot) {
    interrupt.poll();
    std::vector<T> block = zeros<T>(layout.per_element);
    pack_element(program_, program_.kernels[kernel], elements, int(slot), block.data());
    weights.write(place_of(slot), block.data(), block.size());
  }
}

// An owned atom may receive from any point of its own structure, and from no other.
template <class T>
void Weights<T>::find_pairs(const Composition& composition) {
  using SpeciesSet = std::bitset<kLastElement + 1>;
  const std::vector<int>&species = composition.species, &structure_of = composition.structure_of;
  const std::vector<int>& elements = composition.elements;
  std::vector<SpeciesSet> in_structure(composition.structures), senders(elements.size());
  for (size_t point = 0; point < species.size(); ++point) in_structure[structure_of[point]].set(species[point]);
  for (int atom = 0; atom < composition.owned; ++atom) senders[species[atom]] |= in_structure[structure_of[atom]];
  most_senders_ = 0;
  for (const SpeciesSet& present : in_structure) most_senders_ = std::max(most_senders_, int(present.count()));
  pairs_.clear();
  for (size_t a = 0; a < elements.size(); ++a) {
    for (size_t b = 0; b < elements.size(); ++b) {
      if (!senders[a][b]) continue;
      const int place = slot_of_element_[elements[a]] * int(slot_of_element_.size()) + slot_of_element_[elements[b]];
      pairs_.push_back({elements[a], elements[b], place});
    }
  }
}

template class Weights<float>;
template class Weights<double>;

}  // namespace freshet
