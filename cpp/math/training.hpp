// What the training convolution's kernels are given. freshet_convolution.h defines x, Y, h, W and g.
#pragma once

#include "math/portable.hpp"

namespace freshet {

struct SortedEdge {
  int edge, sender, receiver;
};

// On a GPU, each receiver's edges are padded to a multiple of this, so that a warp can take several at once.
constexpr int kEdgeMultiple = 4;

// Edges by receiver. The entry after starts[receivers] counts those left out for a bad index.
struct EdgeOrder {
  Offset* starts;
  SortedEdge* edges;
  Offset count;
  int senders, receivers;

  FRESHET_INLINE bool holds(Offset sender, Offset receiver) const {
    return sender >= 0 && sender < senders && receiver >= 0 && receiver < receivers;
  }
  FRESHET_INLINE bool has_bad_edge() const { return starts[receivers + 1] != 0; }
};

// The first edge with an index out of range.
struct BadEdge {
  Offset found, edge, sender, receiver, senders, receivers;
};

// A block in the caller's rows, and in packed ones: those are [block][component][channel], with padded channels.
struct BlockPlace {
  int offset, channels, components, packed_offset, padded;
};

// Rows to copy from one layout to the other.
template <class T>
struct RowCopy {
  const T* from;
  T* to;
  int rows;
  bool is_output;
};

// What is copied and cleared before a call's convolutions, or after them. One kernel does it all, to save launches.
template <class T>
struct RowUpdates {
  RowCopy<T> copies[3];
  struct Span {
    T* data;
    Offset count;
  } clears[5];
  // Of this output, only the rows that no warp stores whole are cleared.
  T* stored_output;
  int storing_warps;
};

// x, g and their derivatives are packed. Results are added to, and null if they are not wanted.
template <class T>
struct Work {
  EdgeOrder order;
  int hidden, hidden_stride;  // the columns of h that take part, and those that it has
  const T *x, *y, *h, *w, *g, *x_tangent, *y_tangent, *h_tangent;
  T *dx, *dy, *dh, *dw, *output;
  // In the caller's layout, which a GPU's uvu paths use.
  const T* plain_g;
  T* plain_output;
  bool stores_output;  // rather than add to it, for receivers that are neither the first nor the last of a warp's

  // For the uvw paths of one input block: some receivers, and for each a matrix [column / panel][h][column % panel].
  // It goes to the edges as the receiver's own W, and comes back as the derivative by that.
  int input, state_columns, first, count;
  T* state;
  bool reads_state, writes_state;
};

}  // namespace freshet
