// The few directions along which some vectors mostly lie.
#pragma once

#include <vector>

#include "model/model.hpp"

namespace freshet {

double dot(const double* a, const double* b, int size);
// [rows, inner] times [inner, columns].
Tensor product(const Tensor& left, const Tensor& right);
Tensor transposed(const Tensor& matrix);

// At most `most` orthonormal rows, by Gram and Schmidt's method with pivoting. There are fewer if they span `rows`.
Tensor spanning_rows(Tensor rows, int most);

// The first `rank` right singular vectors, nearly, as rows. Those beyond the matrix's own rank are zero.
Tensor principal_axes(const Tensor& rows, int rank);

}  // namespace freshet
