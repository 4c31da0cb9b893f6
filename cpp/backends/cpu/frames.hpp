// The operators on values in the edges' frames. A tile's edges have consecutive rows.
#pragma once

#include "backends/cpu/convolution.hpp"
#include "backends/cpu/edge_values.hpp"
#include "math/frame_moments.hpp"
#include "math/normed_layer.hpp"

namespace freshet::cpu::FRESHET_ISA {

template <class T>
void list_edges(const Operands<T>& operands) {
  const EdgeRows<T>& all = operands.edge_rows;
  int row = 0;
  for (int receiver = operands.first; receiver < operands.first + operands.count; ++receiver) {
    const int count = operands.edges.counts[receiver];
    all.spans[receiver - operands.first] = {row, row + count};
    for (int place = 0; place < count; ++place, ++row) list_edge(operands, row, receiver, place);
  }
  *all.count = row;
}

// The scratch has room for two rows of the input: what one edge gives its sender, and what all give their receiver.
template <class T>
void rotate_backward(const FrameKernel& kernel, const Operands<T>& operands, int receiver, const Scratch<T>& scratch) {
  const int width = kernel.channels;
  T *of_sender = scratch.reals, *of_receiver = of_sender + width;
  std::atomic<bool> uncontended{false};
  const auto deliver = [&](const T* share, int atom) {
    hand_over(share, operands, atom, width, scratch.locks ? scratch.locks[atom] : uncontended);
  };
  clear(of_receiver, width);
  const Span rows = operands.rows_of(receiver);
  for (int row = rows.begin; row < rows.end; ++row) {
    clear(of_sender, width);
    FrameAdjoint<Vector<T>> adjoint;
    for (const FrameBlock block : kernel.blocks) {
      T* share = block.of_sender ? of_sender : of_receiver;
      with_degree(block.degree, [&](auto degree) {
        for (int c = 0; c < block.channels; c += kLanes<T>) {
          block.rotate_backward(block.fetch<degree, true, Lanes<T>>(operands, row, block.atom_of(operands, row), c),
                                operands.inputs[2][row], c, adjoint,
                                PlainRow<T>{operands.input_adjoints[1][row], operands.accumulate[1]},
                                [share](int offset, Vector<T> values) { *vectors(share + offset) += values; });
        }
      });
    }
    add_to_edge(operands, row, adjoint.template total<Lanes<T>>(operands.inputs[2][row]));
    deliver(of_sender, operands.edge_rows.rows[row].sender);
  }
  deliver(of_receiver, receiver);
}

template <class T>
void sum_frames(const FrameKernel& kernel, const Operands<T>& operands, int receiver) {
  for (const FrameBlock block : kernel.blocks) {
    with_degree(block.degree, [&](auto degree) {
      for (int c = 0; c < block.channels; c += kLanes<T>) block.sum<degree, Vector<T>>(operands, receiver, c);
    });
  }
}

template <int L, class T>
void sum_moments(const FrameKernel& kernel, bool backward, const Operands<T>& operands, int receiver) {
  const Span rows = operands.rows_of(receiver);
  for (const MomentBlock block : kernel.moments) {
    for (int c = 0; c < block.channels; c += kLanes<T>) {
      FrameMoments<L, Lanes<T>, T> moments(operands, block, c);
      if (!backward) {
        for (int row = rows.begin; row < rows.end; ++row)
          moments.add_edge(moments.load_edge(row), operands.inputs[1][row]);
        moments.store(receiver);
        continue;
      }
      moments.load_adjoints(receiver);
      for (int row = rows.begin; row < rows.end; ++row) {
        FrameAdjoint<Vector<T>> adjoint;
        moments.pull_edge(moments.load_edge(row), operands.inputs[1][row], adjoint,
                          PlainRow<T>{operands.input_adjoints[0][row], operands.accumulate[0]});
        add_to_edge(operands, row, adjoint.template total<Lanes<T>>(operands.inputs[1][row]));
      }
    }
  }
}

template <class T>
void run_forward(const FrameKernel& kernel, const Operands<T>& operands, int row) {
  using Kind = FrameKernel::Kind;
  if (kernel.kind == Kind::frames) {
    with_degree<1>(kernel.degree, [&](auto degree) {
      write_frames<degree>(operands, row, kernel.cutoff, kernel.power, operands.output[row]);
    });
  } else if (kernel.kind == Kind::gaussians) {
    apply_gaussians<false>(operands, row, kernel.channels, T(kernel.sharpness), 0, 1);
  } else if (kernel.kind == Kind::add_elements) {
    add_elements<false, Lanes<T>>(operands, row, kernel.channels);
  } else if (kernel.kind == Kind::normed_layer) {
    kernel.layers[0].apply<false, Lanes<T>>(operands, row);
  } else {
    for (const FrameBlock block : kernel.blocks) {
      with_degree(block.degree, [&](auto degree) {
        for (int c = 0; c < block.channels; c += kLanes<T>) {
          block.rotate(block.fetch<degree, false, Lanes<T>>(operands, row, block.atom_of(operands, row), c),
                       operands.inputs[2][row], c, PlainRow<T>{operands.output[row], false});
        }
      });
    }
  }
}

template <class T>
void run_backward(const FrameKernel& kernel, const Operands<T>& operands, int row) {
  using Kind = FrameKernel::Kind;
  if (kernel.kind == Kind::gaussians) {
    add_to_edge(operands, row, {{}, apply_gaussians<true>(operands, row, kernel.channels, T(kernel.sharpness), 0, 1)});
  } else if (kernel.kind == Kind::add_elements) {
    add_elements<true, Lanes<T>>(operands, row, kernel.channels);
  } else if (kernel.kind == Kind::normed_layer) {
    kernel.layers[0].apply<true, Lanes<T>>(operands, row);
  } else {
    FrameAdjoint<Vector<T>> adjoint;
    for (const FrameBlock block : kernel.blocks) {
      with_degree(block.degree, [&](auto degree) { block.sum_backward<degree, Lanes<T>>(operands, row, adjoint); });
    }
    add_to_edge(operands, row, adjoint.template total<Lanes<T>>(operands.inputs[1][row]));
  }
}

template <class T>
void run(const FrameKernel& kernel, bool backward, const Operands<T>& operands, const Scratch<T>& scratch) {
  using Kind = FrameKernel::Kind;
  if (kernel.kind == Kind::list) return list_edges(operands);
  if (kernel.kind == Kind::moments) {
    for (int receiver = operands.first; receiver < operands.first + operands.count; ++receiver) {
      with_degree<1>(kernel.degree, [&](auto degree) { sum_moments<degree>(kernel, backward, operands, receiver); });
    }
    return;
  }
  if (kernel.kind == (backward ? Kind::rotate : Kind::sum)) {
    for (int receiver = operands.first; receiver < operands.first + operands.count; ++receiver) {
      backward ? rotate_backward(kernel, operands, receiver, scratch) : sum_frames(kernel, operands, receiver);
    }
    return;
  }
  for (int row = 0; row < *operands.edge_rows.count; ++row) {
    backward ? run_backward(kernel, operands, row) : run_forward(kernel, operands, row);
  }
}

}  // namespace freshet::cpu::FRESHET_ISA
