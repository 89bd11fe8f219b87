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
  AET_INLINE auto operator<(Dual b) const { return value < b.value; }
  AET_INLINE auto operator>(Dual b) const { return value > b.value; }
};

template <class Mask, class Real>
AET_INLINE Dual<Real> where(Mask mask, Dual<Real> a, Dual<Real> b) {
  return {mask ? a.value : b.value, mask ? a.slope : b.slope};
}

template <class Real>
struct Math<Dual<Real>> {
  static AET_INLINE Dual<Real> splat(double x) { return {Math<Real>::splat(x), Real{}}; }
  static AET_INLINE Dual<Real> sqrt(Dual<Real> x) {
    const Real root = Math<Real>::sqrt(x.value);
    return {root, x.slope / (2 * root)};
  }
};

}  // namespace aet
