#include "plan/table_store.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "plan/memory_plan.hpp"
#include "support/host_memory.hpp"

namespace freshet {
namespace {

// Pairs are fitted in rounds, so that a shortage shows early and an interrupt loses little.
constexpr int kFewestInRound = 64, kInRoundPerThread = 4;
// The tables of earlier structures are kept while all tables take less than this share of the available memory.
constexpr double kKeptShare = 0.25;

}  // namespace

void run_fits(int count, ThreadPool& pool, const Interrupt& interrupt,
              const std::function<void(int, const Poll&)>& fit) {
  std::atomic<bool> stopped{false};
  pool.run(count, {}, [&](int index, int worker) {
    fit(index, [&] {
      if (stopped) fail(FRESHET_INTERRUPTED, "The computation was interrupted.");
      try {
        // Only the caller's thread may ask the caller.
        if (worker == 0) interrupt.poll();
      } catch (const Error&) {
        stopped = true;
        throw;
      }
    });
  });
}

template <class T>
TableStore<T>::TableStore(RadialFunctions functions, int elements, WeightMemory& memory)
    : functions_(std::move(functions)),
      elements_(elements),
      memory_(memory),
      spans_(memory, size_t(elements) * elements) {}

template <class T>
WeightBytes TableStore<T>::bytes() const {
  return {spans_.bytes() + needed_rows_ * row_bytes(), (knots_.size() - needed_rows_) * row_bytes()};
}

template <class T>
void TableStore<T>::cover(const std::vector<ElementPairPlace>& pairs, const TableRoom& room, ThreadPool& pool,
                          const Interrupt& interrupt) {
  const std::vector<Fit*> missing = mark_needed(pairs);
  const int total = int(missing.size()), round = std::max(kFewestInRound, kInRoundPerThread * pool.size());
  for (int first = 0; first < total; first += round) {
    const int count = std::min(round, total - first), later = total - first - count;
    std::vector<Spline> splines(count);
    run_fits(count, pool, interrupt, [&](int i, const Poll& poll) {
      splines[i] = functions_.fit(missing[first + i]->pair, sizeof(T) == 8, poll);
    });
    size_t rows = 0;
    for (const Spline& spline : splines) rows += spline.knots.size();
    // The later pairs will have about as many rows as these.
    if (used_rows_ + rows > knots_.size()) make_room(rows + with_headroom(rows * later / count), room);
    // A pair's rows take megabytes, so each thread has only one pair's on their way.
    for (int done = 0; done < count; done += pool.size()) {
      std::vector<std::vector<T>> staged(std::min(pool.size(), count - done));
      pool.run(int(staged.size()), interrupt,
               [&](int i, int) { staged[i] = functions_.template rows_of<T>(splines[done + i]); });
      for (size_t i = 0; i < staged.size(); ++i) append(*missing[first + done + i], splines[done + i], staged[i]);
    }
  }
  if (spans_are_stale_) write_spans();
}

// Returns those that the table lacks.
template <class T>
auto TableStore<T>::mark_needed(const std::vector<ElementPairPlace>& pairs) -> std::vector<Fit*> {
  for (Fit* fit : needed_) fit->needed = false;
  needed_.clear();
  needed_rows_ = 0;
  std::vector<Fit*> missing;
  for (const auto& [receiver, sender, place] : pairs) {
    if (size_t(place) >= fit_at_.size()) fit_at_.resize(place + 1);
    Fit*& fit = fit_at_[place];
    if (!fit) {
      const RadialPair pair = functions_.pair_of(receiver, sender);
      fit = &fits_.try_emplace(pair, Fit{pair}).first->second;
      spans_are_stale_ = true;
    }
    if (fit->needed) continue;
    needed_.push_back(fit);
    fit->needed = true;
    needed_rows_ += fit->places();
    if (fit->places() == 0) missing.push_back(fit);
  }
  return missing;
}

template <class T>
void TableStore<T>::make_room(size_t coming_rows, const TableRoom& room) {
  const size_t available = room.available(), needed = needed_rows_ + coming_rows, all = used_rows_ + coming_rows;
  if (needed * row_bytes() > std::max(available, kLittleMemory)) {
    throw TableShortage{needed_.size(), needed * row_bytes(), available};
  }
  const auto affordable = size_t(kKeptShare * double(available) / double(room.row_bytes));
  // Most engines only ever see one set of elements. The others grow by a factor, so that rows are seldom copied.
  if (used_rows_ == 0) return move(needed, false);
  move(std::max(needed + needed / 8, std::min(all + all / 2, affordable)), all <= affordable);
}

template <class T>
void TableStore<T>::trim() {
  if (knots_.size() == needed_rows_) return;
  move(needed_rows_, false);
  write_spans();
}

// Each group of columns has `capacity` rows, so they all shift.
template <class T>
void TableStore<T>::move(size_t capacity, bool keep_all) {
  WeightArray<T> knots(memory_, capacity), coefficients(memory_, capacity * functions_.columns());
  const auto copy = [&](size_t to, size_t from, size_t rows) {
    knots.copy(to, knots_, from, rows);
    size_t first_column = 0;
    for (const size_t columns : functions_.groups()) {
      coefficients.copy(capacity * first_column + to * columns, coefficients_,
                        knots_.size() * first_column + from * columns, rows * columns);
      first_column += columns;
    }
  };
  if (keep_all) {
    copy(0, 0, used_rows_);
  } else {
    spans_are_stale_ = true;
    used_rows_ = 0;
    for (auto& [pair, fit] : fits_) {
      if (!fit.needed) fit.span = {};
      if (fit.places() == 0) continue;
      copy(used_rows_, fit.span.first, fit.places());
      fit.span.first = int(used_rows_);
      used_rows_ += fit.places();
    }
  }
  knots_ = std::move(knots);
  coefficients_ = std::move(coefficients);
}

template <class T>
void TableStore<T>::append(Fit& fit, const Spline& spline, const std::vector<T>& rows) {
  const std::vector<T> knots(spline.knots.begin(), spline.knots.end());
  knots_.write(used_rows_, knots.data(), knots.size());
  const size_t count = spline.rows.shape[0];
  size_t first_column = 0;
  for (const size_t columns : functions_.groups()) {
    coefficients_.write(knots_.size() * first_column + used_rows_ * columns, rows.data() + count * first_column,
                        count * columns);
    // There are more knots than rows, and move() copies the rows in between too.
    const std::vector<T> unused((knots.size() - count) * columns);
    coefficients_.write(knots_.size() * first_column + (used_rows_ + count) * columns, unused.data(), unused.size());
    first_column += columns;
  }
  fit.span = {int(used_rows_), int(count)};
  used_rows_ += fit.places();
  needed_rows_ += fit.places();
  spans_are_stale_ = true;
}

template <class T>
void TableStore<T>::write_spans() {
  std::vector<SplineSpan> spans;
  for (const Fit* fit : fit_at_) spans.push_back(fit ? fit->span : SplineSpan{});
  spans_.write(0, spans.data(), spans.size());
  spans_are_stale_ = false;
}

template class TableStore<float>;
template class TableStore<double>;

}  // namespace freshet
