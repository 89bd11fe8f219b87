// Inverting a homography, and carrying a gradient back through the inverse.
#pragma once

#include <cfloat>
#include <cstring>

#include "math/storage.h"

namespace aet {

// The relative size below which a determinant of such numbers cannot be told from zero.
AET_INLINE double rounding_error(Dtype dtype) {
  return dtype == Dtype::kFloat64 ? 4 * DBL_EPSILON : double(FLT_EPSILON);
}

// Of a positive normal number, and possibly equal to it.
AET_INLINE double power_of_two_below(double x) {
  uint64_t bits;
  std::memcpy(&bits, &x, sizeof(x));
  bits &= uint64_t(0x7FF) << 52;
  std::memcpy(&x, &bits, sizeof(x));
  return x;
}

// Destination to source, row by row. All zero for a bad matrix, so that no coordinate is finite.
template <class Real>
struct Map {
  Real m[9];
};

struct Inverse {
  Map<double> map;
  double excess;  // The true inverse is `map * excess`.
  bool valid;
  bool given;  // The matrix was the map already. Then `map` is that matrix times `excess`.

  template <class Real>
  AET_INLINE Map<Real> rounded() const {
    Map<Real> result;
    AET_UNROLL
    for (int i = 0; i < 9; ++i) result.m[i] = Real(map.m[i]);
    return result;
  }
};

// Shifts, flips and quarter turns invert with no rounding.
AET_INLINE Inverse invert(Map<double> matrix, double tolerance, bool given) {
  double* const m = matrix.m;
  double largest = 0;
  AET_UNROLL
  for (int i = 0; i < 9; ++i) largest = larger(largest, std::fabs(m[i]));
  if (!(largest >= DBL_MIN && largest <= DBL_MAX)) return {};
  const double unit = 1 / power_of_two_below(largest);
  AET_UNROLL
  for (int i = 0; i < 9; ++i) m[i] *= unit;

  double adjugate[9], determinant = 0, terms = 0;
  AET_UNROLL
  for (int i = 0; i < 9; ++i) {
    const int row = i % 3, column = i / 3;
    const int r1 = (row + 1) % 3 * 3, r2 = (row + 2) % 3 * 3, c1 = (column + 1) % 3, c2 = (column + 2) % 3;
    const double plus = m[r1 + c1] * m[r2 + c2], minus = m[r1 + c2] * m[r2 + c1];
    adjugate[i] = plus - minus;
    if (row == 0) {
      determinant += m[column] * adjugate[i];
      terms += std::fabs(m[column]) * (std::fabs(plus) + std::fabs(minus));
    }
  }
  if (!(std::fabs(determinant) > tolerance * terms)) return {};
  AET_UNROLL
  for (int i = 0; i < 9; ++i) adjugate[i] = given ? m[i] : adjugate[i];

  // An affine map's divisor becomes exactly 1 or -1. Any other map is scaled by a power of two, so that
  // a divisor of 0 stays exactly 0.
  const double steepest = larger(std::fabs(adjugate[6]), std::fabs(adjugate[7])),
               last = std::fabs(adjugate[8]);
  const double divisor = steepest == 0 ? last : power_of_two_below(larger(steepest, last));
  Inverse inverse{{}, given ? unit / divisor : unit * divisor / determinant, true, given};
  AET_UNROLL
  for (int i = 0; i < 9; ++i) inverse.map.m[i] = adjugate[i] / divisor;
  return inverse;
}

// `matrices` is contiguous N x 3 x 3.
AET_INLINE Inverse invert(const Array& matrices, int64_t index, bool given = false) {
  Map<double> matrix;
  AET_UNROLL
  for (int i = 0; i < 9; ++i) matrix.m[i] = matrices.load<double>(9 * index + i);
  return invert(matrix, rounding_error(matrices.dtype), given);
}

// From the gradient G of the map S to that of the matrix: -excess * S' G S'. The term for the change in
// `excess` is absent because no picture depends on the scale of its map.
AET_INLINE void store_matrix_gradient(const Inverse& inverse, const Sums<9>& grad_map,
                                      const Array& grad_matrices, int64_t index) {
  const double* s = inverse.map.m;
  AET_UNROLL
  for (int i = 0; i < 9; ++i) {
    double sum = 0;
    AET_UNROLL
    for (int k = 0; k < 9; ++k) sum += s[k / 3 * 3 + i / 3] * grad_map.value[k] * s[i % 3 * 3 + k % 3];
    grad_matrices.store(9 * index + i, inverse.excess * (inverse.given ? grad_map.value[i] : -sum));
  }
}

struct Invertible {
  int64_t count;
  Array matrices;
  bool* result;

  AET_INLINE void operator()(int64_t index) const { result[index] = invert(matrices, index).valid; }
};

}  // namespace aet
