// Where a destination pixel falls in the source, and how its four taps are blended.
#pragma once

#include "math/matrix.h"

namespace aet {

enum class Padding : int { kFill, kBorder, kReflection };

enum class Mode : int { kBilinear, kNearest, kBicubic };

struct Sampling {
  Mode mode;
  Padding padding;
  bool antialias;

  AET_INLINE bool two_taps() const { return mode != Mode::kBicubic && !antialias; }
};

// The row or column that a tap reads, or -1 for the fill.
template <class Index>
AET_INLINE Index padded(Index index, Index side, Padding padding) {
  if (0 <= index && index < side) return index;
  if (padding == Padding::kFill) return -1;
  if (padding == Padding::kBorder || side == 1) return index < 0 ? 0 : side - 1;
  const Index period = 2 * (side - 1), phase = (index < 0 ? -index : index) % period;
  return phase < side ? phase : period - phase;
}

// One source coordinate. V is a number or a vector.
template <class V>
struct Coordinate {
  V projected;  // Before padding.
  V value;      // Within reach of the image wherever the pixel is inside; 0 elsewhere.
  V slope;      // d value / d projected: 1, -1 or 0.
};

template <class V>
struct Position {
  Coordinate<V> x, y;
  V inverse_divisor;
  decltype(V{} < V{}) inside;  // Otherwise the pixel is `fill`, and passes no gradient.
};

// kTaps is how many taps lie along an axis: 2, or 4 for bicubic, which pads its outer taps one by one.
template <int kTaps, class V, class Real>
AET_INLINE Coordinate<V> fold(V projected, Real side, Sampling sampling) {
  using M = Math<V>;
  const V zero = M::splat(0);
  V first = zero, last = M::splat(side - 1);
  V value = projected, slope = M::splat(1);
  if (sampling.padding != Padding::kFill) {
    if (sampling.padding == Padding::kReflection && side > 1) {
      const V period = last + last;
      value -= period * M::floor(value / period);
      slope = value > last ? -slope : slope;
      value = value > last ? period - value : value;
    }
    if (kTaps == 4 && sampling.padding == Padding::kBorder) first -= 1, last += 1;
    slope = ((value > first) & (value < last)) ? slope : zero;
    // The last term keeps an infinite coordinate from becoming a border pixel.
    value = clamp(value, first, last) + projected * zero;
  }
  if (sampling.mode == Mode::kNearest) return {projected, M::round(value), zero};
  return {projected, value, slope};
}

template <int kTaps = 2, class V, class Real>
AET_INLINE Position<V> locate(const Map<Real>& map, V u, V v, Real width, Real height, Sampling sampling) {
  const Real* m = map.m;
  const V zero = Math<V>::splat(0);
  Position<V> at;
  at.inverse_divisor = Real(1) / (m[6] * u + (m[7] * v + m[8]));
  at.x = fold<kTaps>((m[0] * u + (m[1] * v + m[2])) * at.inverse_divisor, width, sampling);
  at.y = fold<kTaps>((m[3] * u + (m[4] * v + m[5])) * at.inverse_divisor, height, sampling);
  if constexpr (kTaps == 4) width += 1, height += 1;
  const Real before = -kTaps / 2;
  at.inside = (at.x.value > before) & (at.x.value < width) & (at.y.value > before) & (at.y.value < height);
  at.x.value = at.inside ? at.x.value : zero;
  at.y.value = at.inside ? at.y.value : zero;
  return at;
}

// A tap with no weight changes no bit, be it NaN or infinite. A caller that has no such tap can say so.
template <bool kMayBeZero = true, class V>
AET_INLINE V blend(V first, V second, V weight) {
  // In this order, x86 can take `second` straight from memory.
  const V blended = first - weight * (first - second);
  if constexpr (kMayBeZero) return weight == Math<V>::splat(0) ? first : blended;
  return blended;
}

template <class V>
struct Taps {
  V upper_left, upper_right, lower_left, lower_right;

  template <bool kMayBeZero = true>
  AET_INLINE V value(V tx, V ty) const {
    return blend<kMayBeZero>(blend<kMayBeZero>(upper_left, lower_left, ty),
                             blend<kMayBeZero>(upper_right, lower_right, ty), tx);
  }
  AET_INLINE V along_x(V ty) const { return blend(upper_right - upper_left, lower_right - lower_left, ty); }
  AET_INLINE V along_y(V tx) const { return blend(lower_left - upper_left, lower_right - upper_right, tx); }
};

// The share of `grad` that each tap receives.
template <class V>
AET_INLINE Taps<V> spread(V grad, V tx, V ty) {
  const V lower = grad * ty, upper = grad - lower;
  return {upper - upper * tx, upper * tx, lower - lower * tx, lower * tx};
}

// Adds one pixel's part to the gradient of the map, given the gradient of its source coordinates.
template <class V, class Sum>
AET_INLINE void add_map_gradient(const Position<V>& at, V u, V v, V grad_x, V grad_y, Sum (&grad_map)[9]) {
  const V zero = Math<V>::splat(0);
  // Selected, never multiplied by zero: what is left out may be NaN.
  const auto moves_x = at.inside & (at.x.slope != zero), moves_y = at.inside & (at.y.slope != zero);
  V row[3];
  row[0] = moves_x ? grad_x * at.x.slope * at.inverse_divisor : zero;
  row[1] = moves_y ? grad_y * at.y.slope * at.inverse_divisor : zero;
  row[2] = at.inside ? -(row[0] * at.x.projected + row[1] * at.y.projected) : zero;
  AET_UNROLL
  for (int i = 0; i < 3; ++i) {
    grad_map[3 * i] += row[i] * u;
    grad_map[3 * i + 1] += row[i] * v;
    grad_map[3 * i + 2] += row[i];
  }
}

// The four taps of one pixel, for code that reads the image in place.
template <class Real, class Index>
struct Footprint {
  Index x, y;  // Of the upper left tap.
  Real tx, ty;
  Taps<bool> within;

  AET_INLINE Footprint(const Position<Real>& at, Index width, Index height) {
    const Real left = std::floor(at.x.value), top = std::floor(at.y.value);
    x = Index(left), y = Index(top);
    tx = at.x.value - left, ty = at.y.value - top;
    const bool upper = at.inside && y >= 0, lower = at.inside && y + 1 < height;
    within = {upper && x >= 0, upper && x + 1 < width, lower && x >= 0, lower && x + 1 < width};
  }

  // `pixel(y, x)` is called only within the image.
  template <class Pixel>
  AET_INLINE Taps<Real> read(const Pixel& pixel, Real fill) const {
    return {within.upper_left ? pixel(y, x) : fill, within.upper_right ? pixel(y, x + 1) : fill,
            within.lower_left ? pixel(y + 1, x) : fill, within.lower_right ? pixel(y + 1, x + 1) : fill};
  }
};

}  // namespace aet
