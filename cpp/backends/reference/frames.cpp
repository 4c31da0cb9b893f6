// The operators on values in the edges' frames.
#include "math/frames.hpp"

#include <array>
#include <complex>

#include "backends/reference/operators.hpp"

namespace freshet::reference {
namespace {

// A link's Wigner matrices. Their derivatives by its direction come from complex steps, which cancel no digits.
class Frame {
 public:
  explicit Frame(const Link& link) {
    static const std::vector<double> circle = circle_points(kMaxDegree);
    const double* u = link.edge.direction;
    for (int a = 0; a < 3; ++a) {
      std::complex<double> stepped[3] = {u[0], u[1], u[2]};
      stepped[a].imag(kStep);
      write_wigner_matrices<kMaxDegree>(stepped, u[1] < 0 ? -1.0 : 1.0, circle.data(), entries_[a].data());
    }
  }

  // The share of a tensor's component i in its order m.
  double at(int degree, int m, int i) const { return entries_[0][place(degree, m, i)].real(); }

  void pull_back(int degree, int m, int i, double adjoint, Link& link) const {
    for (int a = 0; a < 3; ++a) link.adjoint.direction[a] += adjoint * entries_[a][place(degree, m, i)].imag() / kStep;
  }

 private:
  static constexpr double kStep = 1e-30;
  static int place(int degree, int m, int i) { return wigner_offset(degree) + (degree + m) * (2 * degree + 1) + i; }

  std::array<std::complex<double>, wigner_offset(kMaxDegree + 1)> entries_[3];
};

}  // namespace

void Evaluation::apply(const Gaussians& op, Sweep sweep) {
  for (int e = 0; e < int(links_.size()); ++e) {
    const Channels out = at(op.output, e, 0);
    for (int c = 0; c < op.centres.shape[0]; ++c) {
      const double distance = links_[e].edge.length - op.centres.values[c];
      out.value[c] = std::exp(-op.sharpness * distance * distance);
      if (sweep == Sweep::forward) continue;
      links_[e].adjoint.length -= out.adjoint[c] * 2 * op.sharpness * distance * out.value[c];
    }
  }
}

void Evaluation::apply(const AddElements& op, Sweep sweep) {
  for (int e = 0; e < int(links_.size()); ++e) {
    const Channels in = at(op.input, e, 0), out = at(op.output, e, 0);
    const double* receiver = op.receivers.slice(elements_[links_[e].receiver]);
    const double* sender = op.senders.slice(elements_[links_[e].sender]);
    for (int c = 0; c < op.receivers.shape[1]; ++c) {
      if (sweep == Sweep::forward) {
        out.value[c] = in.value[c] + receiver[c] + sender[c];
      } else {
        in.adjoint[c] += out.adjoint[c];
      }
    }
  }
}

void Evaluation::apply(const Rotate& op, Sweep sweep) {
  const Blocks& targets = model_.values[op.output];
  for (int e = 0; e < int(links_.size()); ++e) {
    interrupt_.poll();
    Link& link = links_[e];
    const Frame frame(link);
    for (int order = 0, weight_block = 0; order <= kMaxDegree; ++order) {
      for (int b = 0; b < int(targets.size()); ++b) {
        if (targets[b].degree < order) continue;
        const Channels weight = at(op.weights, e, weight_block++);
        const int degree = model_.values[op.input][b / 2].degree;
        for (int m = -order; m <= order; m += std::max(1, 2 * order)) {
          const Channels out = at(op.output, e, b, targets[b].degree + m);
          for (int i = 0; i <= 2 * degree; ++i) {
            const Channels in = at(op.input, b % 2 == 0 ? link.sender : link.receiver, b / 2, i);
            const double entry = frame.at(degree, m, i);
            double of_entry = 0;
            for (int c = 0; c < targets[b].channels; ++c) {
              if (sweep == Sweep::forward) {
                out.value[c] += weight.value[c] * entry * in.value[c];
              } else {
                in.adjoint[c] += out.adjoint[c] * weight.value[c] * entry;
                weight.adjoint[c] += out.adjoint[c] * entry * in.value[c];
                of_entry += out.adjoint[c] * weight.value[c] * in.value[c];
              }
            }
            frame.pull_back(degree, m, i, of_entry, link);
          }
        }
      }
    }
  }
}

void Evaluation::apply(const So2Linear& op, Sweep sweep) {
  const Blocks &sources = model_.values[op.input], &targets = model_.values[op.output];
  // Adds sign * (the input's order `from`) @ matrix to the output's order `to`.
  const auto multiply = [&](int e, const Tensor& matrix, double sign, int from, int to) {
    const std::vector<int> rows = order_offsets(sources, std::abs(from)),
                           columns = order_offsets(targets, std::abs(to));
    for (int s = 0; s < int(sources.size()); ++s) {
      for (int t = 0; t < int(targets.size()); ++t) {
        if (std::min(sources[s].degree, targets[t].degree) < std::abs(from)) continue;
        const Channels in = at(op.input, e, s, sources[s].degree + from);
        const Channels out = at(op.output, e, t, targets[t].degree + to);
        for (int i = 0; i < sources[s].channels; ++i) {
          const double* weights = matrix.slice(rows[s] + i) + columns[t];
          for (int o = 0; o < targets[t].channels; ++o) {
            if (sweep == Sweep::forward) {
              out.value[o] += sign * in.value[i] * weights[o];
            } else {
              in.adjoint[i] += sign * out.adjoint[o] * weights[o];
            }
          }
        }
      }
    }
  };
  for (int mixture = 0; mixture < int(composition_.mixtures.size()); ++mixture) {
    const So2Linear::Matrices matrices = op.merged(composition_.mixtures[mixture]);
    for (int e = 0; e < int(links_.size()); ++e) {
      if (composition_.mixture_of_atom(first_ + links_[e].receiver) != mixture) continue;
      interrupt_.poll();
      multiply(e, matrices.real[0], 1, 0, 0);
      for (int m = 1; m < int(matrices.real.size()); ++m) {
        multiply(e, matrices.real[m], 1, m, m);
        multiply(e, matrices.imaginary[m], -1, -m, m);
        multiply(e, matrices.imaginary[m], 1, m, -m);
        multiply(e, matrices.real[m], 1, -m, -m);
      }
      if (!op.bias || sweep == Sweep::backward) continue;
      const double* bias = op.bias->values.data();
      for (int t = 0; t < int(targets.size()); ++t) {
        for (int o = 0; o < targets[t].channels; ++o) at(op.output, e, t, targets[t].degree).value[o] += *bias++;
      }
    }
  }
}

void Evaluation::apply(const FrameSum& op, Sweep sweep) {
  const Blocks &sources = model_.values[op.input], &targets = model_.values[op.output];
  for (int e = 0; e < int(links_.size()); ++e) {
    interrupt_.poll();
    Link& link = links_[e];
    const Frame frame(link);
    const Sloped<double> envelope = polynomial_envelope(link.edge.length, model_.cutoff, op.power);
    for (int b = 0; b < int(targets.size()); ++b) {
      for (int m = -sources[b].degree; m <= sources[b].degree; ++m) {
        for (int i = 0; i < targets[b].components(); ++i) {
          const Channels in = at(op.input, e, b, sources[b].degree + m), out = at(op.output, link.receiver, b, i);
          const double entry = frame.at(targets[b].degree, m, i);
          double product = 0;
          for (int c = 0; c < targets[b].channels; ++c) {
            if (sweep == Sweep::forward) {
              out.value[c] += envelope.value * entry * in.value[c];
            } else {
              in.adjoint[c] += out.adjoint[c] * envelope.value * entry;
              product += out.adjoint[c] * in.value[c];
            }
          }
          link.adjoint.length += product * envelope.slope * entry;
          frame.pull_back(targets[b].degree, m, i, product * envelope.value, link);
        }
      }
    }
  }
}

}  // namespace freshet::reference
