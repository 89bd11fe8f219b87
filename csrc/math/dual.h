// A number with its derivative along one direction. Code written for any V differentiates itself on these.
#pragma once

#include "math/common.h"

namespace aet {

template <class Real>
struct Dual {
  Real value, slope;

  AET_INLINE Dual operator-() const { return {-value, -slope}; }
  AET_INLINE Dual operator+(Dual b) const { return {value + b.value, slope + b.slope}; }
  AET_INLINE Dual operator-(Dual b) const { return {value - b.value, slope - b.slope}; }
  AET_INLINE Dual operator*(Dual b) const { return {value * b.value, slope * b.value + value * b.slope}; }
  AET_INLINE Dual operator/(Dual b) const {
    const Real ratio = value / b.value;
    return {ratio, (slope - ratio * b.slope) / b.value};
  }
  AET_INLINE bool operator<(Dual b) const { return value < b.value; }
  AET_INLINE bool operator>(Dual b) const { return value > b.value; }
};

template <class Real>
struct Math<Dual<Real>> {
  static AET_INLINE Dual<Real> splat(Real x) { return {x, 0}; }
  static AET_INLINE Dual<Real> sqrt(Dual<Real> x) {
    const Real root = std::sqrt(x.value);
    return {root, x.slope / (2 * root)};
  }
};

}  // namespace aet
