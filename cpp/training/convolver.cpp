#include "training/convolver.hpp"

#include <algorithm>
#include <climits>

#include "support/error.hpp"

namespace freshet::training {
namespace {

// The state takes this share of what the edges' weights would, within bounds: fewer receivers at a time cost speed.
constexpr double kStateShare = 1.0 / 160, kFewestStateBytes = 32 << 20, kMostStateBytes = 1 << 30;
constexpr int kFewestReceivers = 32;

}  // namespace

EdgeOrder order_of(const freshet_edges& edges) {
  constexpr int64_t kMost = INT_MAX - (1 << 24);
  if (std::min({edges.count, edges.senders, edges.receivers}) < 0 ||
      std::max(edges.count + (kEdgeMultiple - 1) * edges.receivers, edges.senders) > kMost) {
    fail(FRESHET_BAD_ARGUMENT, "A graph may have at most ", kMost,
         " edges, less three for each node. Split it into parts.");
  }
  Offset* starts = static_cast<Offset*>(edges.order);
  return {starts, reinterpret_cast<SortedEdge*>(starts + edges.receivers + 2), edges.count, int(edges.senders),
          int(edges.receivers)};
}

size_t bytes_of(const EdgeOrder& order) {
  return (order.receivers + 2) * sizeof(Offset) +
         (order.count + Offset(kEdgeMultiple - 1) * order.receivers) * sizeof(SortedEdge);
}

void fail_bad_edge(const BadEdge& bad, const char* when) {
  fail(FRESHET_BAD_ARGUMENT, "An index is out of range", when, ": edge ", bad.edge, " runs from ", bad.sender, " to ",
       bad.receiver, ", but there are ", bad.senders, " senders and ", bad.receivers,
       " receivers, numbered from 0. Check the edge indices and num_receivers.");
}

template <class T>
typename Steps<T>::Places Steps<T>::places(const freshet_edges& edges, const freshet_derivatives& call) const {
  const size_t inputs = edges.senders * product_.inputs.packed_width;
  const size_t outputs = packs_outputs() ? edges.receivers * product_.outputs.packed_width : 0;
  size_t state = 0;  // of a receiver
  for (const int columns : product_.state_columns)
    state = std::max(state, columns * std::min<size_t>(call.hidden, most_hidden_));
  const double bytes =
      std::clamp(kStateShare * edges.count * product_.weights * sizeof(T), kFewestStateBytes, kMostStateBytes);
  Places at{};
  at.output = at.dx + (call.results[FRESHET_FACTOR_X] ? inputs : 0);
  at.x = at.output + (call.results[FRESHET_FACTOR_G] ? outputs : 0);
  at.x_tangent = at.x + inputs;
  at.g = at.x_tangent + (call.tangents[FRESHET_FACTOR_X] ? inputs : 0);
  at.state = at.g + (call.factors[FRESHET_FACTOR_G] ? outputs : 0);
  at.end = at.state + std::min(edges.receivers * state, std::max(kFewestReceivers * state, size_t(bytes) / sizeof(T)));
  return at;
}

template <class T>
size_t Steps<T>::space(const freshet_edges& edges, const freshet_derivatives& call) const {
  return places(edges, call).end * sizeof(T);
}

template <class T>
void Steps<T>::derive(const freshet_edges& edges, const freshet_derivatives& call, void* space) {
  const Places at = places(edges, call);
  T* const base = static_cast<T*>(space);
  const auto given = [](const void* array) { return static_cast<const T*>(array); };
  const auto result = [&](int factor) { return static_cast<T*>(call.results[factor]); };
  Work<T> work{};
  work.order = order_of(edges);
  RowUpdates<T> before{{}, {{base, Offset(at.x)}}, nullptr, 0}, after{};
  auto cleared = [&, next = 1](int factor, Offset count) mutable {
    if (result(factor)) before.clears[next++] = {result(factor), count};
    return result(factor);
  };
  const auto rows = [&](bool is_output) { return is_output ? work.order.receivers : work.order.senders; };
  auto packed = [&, next = 0](const void* plain, bool is_output, size_t place) mutable -> const T* {
    if (!plain || (is_output && !packs_outputs())) return nullptr;
    before.copies[next++] = {given(plain), base + place, rows(is_output), is_output};
    return base + place;
  };
  const auto to_unpack = [&](int factor, bool is_output, size_t place) -> T* {
    if (!result(factor) || (is_output && !packs_outputs())) return nullptr;
    after.copies[is_output] = {base + place, result(factor), rows(is_output), is_output};
    return base + place;
  };
  work.hidden = work.hidden_stride = int(call.hidden);
  work.x = packed(call.factors[FRESHET_FACTOR_X], false, at.x);
  work.y = given(call.factors[FRESHET_FACTOR_Y]);
  work.h = given(call.factors[FRESHET_FACTOR_H]);
  work.w = given(call.factors[FRESHET_FACTOR_W]);
  work.plain_g = given(call.factors[FRESHET_FACTOR_G]);
  work.g = packed(work.plain_g, true, at.g);
  work.x_tangent = packed(call.tangents[FRESHET_FACTOR_X], false, at.x_tangent);
  work.y_tangent = given(call.tangents[FRESHET_FACTOR_Y]);
  work.h_tangent = given(call.tangents[FRESHET_FACTOR_H]);
  work.dx = to_unpack(FRESHET_FACTOR_X, false, at.dx);
  work.dy = cleared(FRESHET_FACTOR_Y, edges.count * product_.harmonics);
  work.dh = cleared(FRESHET_FACTOR_H, edges.count * call.hidden);
  work.dw = cleared(FRESHET_FACTOR_W, call.hidden * product_.weights);
  const bool has_tangents = work.x_tangent || work.y_tangent || work.h_tangent;
  const bool takes_one_pass = edges.count > 0 && edges.senders > 0 && call.hidden > 0 && call.hidden <= most_hidden_;
  if (result(FRESHET_FACTOR_G) && !has_tangents && takes_one_pass && product_.writes_outputs_once)
    before.storing_warps = storing_warps(work.order);
  work.stores_output = before.storing_warps > 0;
  before.stored_output = work.stores_output ? result(FRESHET_FACTOR_G) : nullptr;
  const bool adds_to_plain = takes_plain_outputs_ && !work.stores_output;
  work.plain_output = cleared(FRESHET_FACTOR_G, adds_to_plain ? edges.receivers * product_.outputs.width : 0);
  work.output = to_unpack(FRESHET_FACTOR_G, true, at.output);
  work.state = base + at.state;
  pack_and_clear(before, work.order);

  if (has_tangents) {
    run(work, Order::tangent, at.end - at.state);
  } else {
    Work<T> forward = work, backward = work;
    forward.dx = forward.dy = forward.dh = forward.dw = backward.output = backward.plain_output = nullptr;
    run(forward, Order::forward, at.end - at.state);
    run(backward, Order::backward, at.end - at.state);
  }
  if (work.dx || work.output) unpack(after);
}

// The columns of h add up independently, so they can be taken some at a time.
template <class T>
void Steps<T>::run(Work<T> work, Order order, size_t state_size) {
  work.reads_state = work.dx || work.dy || work.dh;
  work.writes_state = work.dw || work.plain_output;
  if (work.order.count == 0 || work.order.senders == 0 || !(work.reads_state || work.writes_state)) return;
  const auto skip = [](auto*& array, Offset count) { array = array ? array + count : nullptr; };
  for (int left = work.hidden_stride; left > 0; left -= work.hidden) {
    work.hidden = std::min(left, most_hidden_);
    if (!product_.members[0].empty()) convolve(work, order);
    for (work.input = 0; work.input < int(product_.state_columns.size()); ++work.input) {
      work.state_columns = product_.state_columns[work.input];
      if (work.state_columns == 0 || work.order.receivers == 0) continue;
      const size_t room = state_size / work.state_columns / work.hidden,
                   turns = (work.order.receivers + room - 1) / room;
      work.count = int((work.order.receivers + turns - 1) / turns);
      convolve_uvw(work, order);
    }
    skip(work.h, work.hidden);
    skip(work.h_tangent, work.hidden);
    skip(work.dh, work.hidden);
    skip(work.w, Offset(work.hidden) * product_.weights);
    skip(work.dw, Offset(work.hidden) * product_.weights);
  }
}

template class Steps<float>;
template class Steps<double>;

}  // namespace freshet::training
