// The homography through four pairs of points, in closed form, and its derivative.
#pragma once

#include "math/dual.h"
#include "math/matrix.h"

namespace aet {

// The backward pass runs the solver on dual numbers.
AET_INLINE double value_of(double x) { return x; }
AET_INLINE double value_of(Dual<double> x) { return x.value; }

template <class Number>
struct Quadrilateral {
  Number x[4], y[4];

  // Twice the signed area of a triangle. False if rounding alone could have given a line that much.
  AET_INLINE bool area(int a, int b, int c, double slack, Number& result) const {
    const Number ux = x[b] - x[a], uy = y[b] - y[a], vx = x[c] - x[a], vy = y[c] - y[a];
    result = ux * vy - uy * vx;
    const double sides =
        std::fabs(value_of(ux)) + std::fabs(value_of(uy)) + std::fabs(value_of(vx)) + std::fabs(value_of(vy));
    return std::fabs(value_of(result)) > slack * sides;
  }

  // The fourth point as a weighted sum of the other three. False if three are in a line.
  AET_INLINE bool weights(Dtype dtype, Number (&weight)[3]) const {
    double largest = 0;
    AET_UNROLL
    for (int i = 0; i < 4; ++i) {
      largest = larger(largest, larger(std::fabs(value_of(x[i])), std::fabs(value_of(y[i]))));
    }
    const double slack = rounding_error(dtype) * largest;
    Number whole;
    bool spread_out = area(0, 1, 2, slack, whole);
    AET_UNROLL
    for (int i = 0; i < 3; ++i) spread_out &= area(3, (i + 1) % 3, (i + 2) % 3, slack, weight[i]);
    return spread_out;
  }
};

struct PointPairs {
  Array source, destination;  // Contiguous N x 4 x 2.

  // Coordinates count from 0 to 7 in the source and from 8 to 15 in the destination.
  template <class Number>
  AET_INLINE Number coordinate(int64_t index, int which, int varied) const {
    const double value =
        which < 8 ? source.load<double>(8 * index + which) : destination.load<double>(8 * index + which - 8);
    if constexpr (std::is_same_v<Number, Dual<double>>) {
      return {value, which == varied ? 1.0 : 0.0};
    } else {
      return value;
    }
  }

  // With P and Q the first three points as columns, the matrix is Q diag(ratio of weights) adjugate(P).
  template <class Number>
  AET_INLINE bool solve(int64_t index, int varied, Number (&h)[9]) const {
    Quadrilateral<Number> p, q;
    AET_UNROLL
    for (int i = 0; i < 4; ++i) {
      p.x[i] = coordinate<Number>(index, 2 * i, varied),
      p.y[i] = coordinate<Number>(index, 2 * i + 1, varied);
      q.x[i] = coordinate<Number>(index, 2 * i + 8, varied),
      q.y[i] = coordinate<Number>(index, 2 * i + 9, varied);
    }
    Number p_weight[3], q_weight[3];
    if (!p.weights(source.dtype, p_weight) || !q.weights(destination.dtype, q_weight)) return false;

    double last_terms = 0;
    AET_UNROLL
    for (int i = 0; i < 9; ++i) h[i] = Number{};
    AET_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      const Number ratio = q_weight[i] / p_weight[i];
      const Number line[3] = {ratio * (p.y[j] - p.y[k]), ratio * (p.x[k] - p.x[j]),
                              ratio * (p.x[j] * p.y[k] - p.x[k] * p.y[j])};
      AET_UNROLL
      for (int c = 0; c < 3; ++c) {
        h[c] = h[c] + q.x[i] * line[c];
        h[3 + c] = h[3 + c] + q.y[i] * line[c];
        h[6 + c] = h[6 + c] + line[c];
      }
      last_terms += std::fabs(value_of(line[2]));
    }

    Number divisor = h[8];
    if (std::fabs(value_of(divisor)) <= 1e-13 * last_terms) {
      AET_UNROLL
      for (int i = 0; i < 8; ++i) {
        if (std::fabs(value_of(h[i])) > std::fabs(value_of(divisor))) divisor = h[i];
      }
    }
    AET_UNROLL
    for (int i = 0; i < 9; ++i) h[i] = h[i] / divisor;
    return true;
  }
};

struct Homography {
  int64_t count;
  PointPairs points;
  Array matrices;

  AET_INLINE void operator()(int64_t index) const {
    double h[9] = {};
    const bool solved = points.solve(index, -1, h);
    AET_UNROLL
    for (int i = 0; i < 9; ++i) matrices.store(9 * index + i, solved ? h[i] : double(NAN));
  }
};

struct HomographyBackward {
  int64_t count;  // Sixteen for each matrix: one a coordinate.
  PointPairs points, grad_points;
  Array grad_matrices;

  AET_INLINE void operator()(int64_t item) const {
    const int64_t index = item / 16;
    const int varied = int(item % 16);
    Dual<double> h[9];
    double sum = 0;
    if (points.solve(index, varied, h)) {
      AET_UNROLL
      for (int i = 0; i < 9; ++i) sum += grad_matrices.load<double>(9 * index + i) * h[i].slope;
    }
    const Array grad = varied < 8 ? grad_points.source : grad_points.destination;
    grad.store(8 * index + varied % 8, sum);
  }
};

}  // namespace aet
