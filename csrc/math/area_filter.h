// The antialiasing filter of one destination pixel. V is a number, a vector or a Dual.
//
// The ideal is the mean of the bilinearly interpolated source over the parallelogram that the pixel covers.
// The filter is a product of two trapezoids, one across each pair of that parallelogram's sides, and has the
// ideal's second moments. In a direction that does not shrink, the trapezoid is the bilinear tent.
#pragma once

#include "math/dual.h"
#include "math/sampling.h"

namespace aet {

// In source pixels. Beside the horizon a pixel covers the whole plane, so there has to be a limit.
constexpr int kLongestSide = 64;

// How many source pixels one destination pixel spans where the filter starts, where it has taken over from
// plain sampling, and where coordinates have no digits left for it. The first is clear of a turn's rounding.
constexpr double kLeastShrinking = 1.002, kFullShrinking = kLeastShrinking + 0.125, kMostShrinking = 1e9;

// Of the source coordinates x and y by the destination's u and v.
template <class V>
struct Jacobian {
  V xu, xv, yu, yv;
};

template <class V, class Real>
AET_INLINE Jacobian<V> jacobian(const Map<Real>& map, const Position<V>& at) {
  const Real* m = map.m;
  const V x = at.x.projected, y = at.y.projected, scale = at.inverse_divisor;
  return {(m[0] - x * m[6]) * scale, (m[1] - x * m[7]) * scale, (m[3] - y * m[6]) * scale,
          (m[4] - y * m[7]) * scale};
}

// Adds one pixel's part to the gradient of the map, given those of its centre and of its Jacobian.
template <class V, class Real, class Sum>
AET_INLINE void add_map_gradient(const Map<Real>& map, Position<V> at, V u, V v, V grad_x, V grad_y,
                                 const Jacobian<V>& grad, Sum (&grad_map)[9]) {
  const Jacobian<V> j = jacobian(map, at);
  const V x = at.x.projected, y = at.y.projected, scale = at.inverse_divisor;
  const V grad_divisor = -scale * (grad.xu * j.xu + grad.xv * j.xv + grad.yu * j.yu + grad.yv * j.yv);
  grad_map[0] += scale * grad.xu, grad_map[1] += scale * grad.xv;
  grad_map[3] += scale * grad.yu, grad_map[4] += scale * grad.yv;
  grad_map[6] += grad_divisor * u - scale * (x * grad.xu + y * grad.yu);
  grad_map[7] += grad_divisor * v - scale * (x * grad.xv + y * grad.yv);
  grad_map[8] += grad_divisor;
  // The filter pads its taps, and leaves its centre where it is.
  at.x.slope = at.y.slope = Math<V>::splat(1), at.inside = at.x.slope > 0;
  add_map_gradient(at, u, v, grad_x - scale * (map.m[6] * grad.xu + map.m[7] * grad.xv),
                   grad_y - scale * (map.m[6] * grad.yu + map.m[7] * grad.yv), grad_map);
}

// A Jacobian as a part that turns, (e, h), and a part that mirrors, (f, g). The sum and the difference of
// their sizes are its singular values.
template <class V>
struct Stretch {
  V e, f, g, h, turning, mirroring;

  AET_INLINE explicit Stretch(const Jacobian<V>& j) {
    using M = Math<V>;
    // A pixel is its own mirror image, so one side may be reversed.
    const auto mirrored = j.xu * j.yv < j.xv * j.yu;
    const V xu = where(mirrored, -j.xu, j.xu), yu = where(mirrored, -j.yu, j.yu), half = M::splat(0.5);
    e = (xu + j.yv) * half, h = (yu - j.xv) * half, f = (xu - j.yv) * half, g = (yu + j.xv) * half;
    const V square = e * e + h * h;
    // Kept from zero, where it has no derivative.
    turning = M::sqrt(square), mirroring = M::sqrt(larger(f * f + g * g, M::splat(1e-6) * square));
  }

  AET_INLINE V longest() const { return turning + mirroring; }

  // How much of the pixel comes from the filter. It is 0 for a Jacobian that is not finite.
  AET_INLINE V share() const {
    using M = Math<V>;
    const V rising =
        (longest() - M::splat(kLeastShrinking)) * M::splat(1 / (kFullShrinking - kLeastShrinking));
    return where(longest() < M::splat(kMostShrinking), clamp(rising, M::splat(0), M::splat(1)), M::splat(0));
  }
};

// At an offset (dx, dy) from the centre, its height is `top - |x dx + y dy|`, held between 0 and 1.
template <class V>
struct Trapezoid {
  V x, y, top;

  // Across a side of a parallelogram, whose normal is as long as the side.
  static AET_INLINE Trapezoid across(V normal_x, V normal_y, V area) {
    using M = Math<V>;
    const V one = M::splat(1), half = M::splat(0.5);
    const V length_square = normal_x * normal_x + normal_y * normal_y;
    // A box as wide as the slope, convolved with a wider one. The squares of their widths add up to this.
    const V width_square = area * area / length_square;
    const V slope_square = smaller(width_square * half, M::splat(2));
    const V scale = one / M::sqrt(slope_square * length_square);
    return {normal_x * scale, normal_y * scale, (M::sqrt(width_square / slope_square - one) + one) * half};
  }

  AET_INLINE V distance(V dx, V dy) const { return x * dx + y * dy; }

  AET_INLINE V height(V distance) const { return Math<V>::saturate(top - Math<V>::abs(distance)); }

  // The derivative of the height by the distance. At a corner it is that of one side, as in bilinear
  // sampling.
  AET_INLINE V slope(V distance) const {
    const V rest = top - Math<V>::abs(distance), one = Math<V>::splat(1), zero{};
    const V falling = ((rest >= 0) & (rest < 1)) ? -one : zero,
            rising = ((rest > 0) & (rest <= 1)) ? one : zero;
    return distance > 0 ? falling : rising;
  }

  // Where this is a gradient: how much the loss changes with the slopes of `moving`.
  AET_INLINE V change(const Trapezoid<Dual<V>>& moving) const {
    return x * moving.x.slope + y * moving.y.slope + top * moving.top.slope;
  }
};

// A tap's weight is the product of the two heights, over the sum of those products.
template <class V>
struct AreaFilter {
  Trapezoid<V> a, b;

  static AET_INLINE AreaFilter of(const Stretch<V>& s) {
    const V half = Math<V>::splat(0.5);
    const V longest = side(s.longest()), shortest = side(s.turning - s.mirroring);
    const V turn = (longest + shortest) * half / s.turning,
            mirror = (longest - shortest) * half / s.mirroring;
    const V e = s.e * turn, h = s.h * turn, f = s.f * mirror, g = s.g * mirror;
    const V xu = e + f, xv = g - h, yu = g + h, yv = e - f, area = xu * yv - xv * yu;
    return {Trapezoid<V>::across(yv, -xv, area), Trapezoid<V>::across(-yu, xu, area)};
  }

  // No tap farther from the centre has a weight or a slope.
  AET_INLINE V reach_x() const { return reach(a.y, b.y); }
  AET_INLINE V reach_y() const { return reach(a.x, b.x); }

 private:
  // The box with the variance of the pixel's side and the tent together. A side of up to 1 counts for
  // nothing.
  static AET_INLINE V side(V stretch) {
    using M = Math<V>;
    const V square = stretch * stretch, two = M::splat(2);
    const V counted = smaller(square, two * square - two);
    return M::sqrt(clamp(counted, M::splat(0), M::splat(kLongestSide * kLongestSide)) + two);
  }

  AET_INLINE V reach(V of_a, V of_b) const {
    using M = Math<V>;
    return (a.top * M::abs(of_b) + b.top * M::abs(of_a)) / (a.x * b.y - a.y * b.x) + M::splat(1e-3);
  }
};

// From the gradients of a filter and of its share. The filter is made again on dual numbers, once for each
// entry of the Jacobian.
template <class V>
AET_INLINE Jacobian<V> jacobian_gradient(const Jacobian<V>& j, const AreaFilter<V>& grad, V grad_share) {
  using D = Dual<V>;
  Jacobian<V> result{}, along{Math<V>::splat(1), V{}, V{}, V{}};
  AET_ROLLED
  for (int i = 0; i < 4; ++i, along = {V{}, along.xu, along.xv, along.yu}) {
    const Stretch<D> stretch({{j.xu, along.xu}, {j.xv, along.xv}, {j.yu, along.yu}, {j.yv, along.yv}});
    const auto filter = AreaFilter<D>::of(stretch);
    const V sum = grad.a.change(filter.a) + grad.b.change(filter.b) + grad_share * stretch.share().slope;
    result = {result.xv, result.yu, result.yv, sum};
  }
  return result;
}

// The columns or the rows of a filter's taps, before padding.
template <class V>
struct TapRange {
  V first, last;
  V offset;  // Of the first from the centre.

  template <class Real>
  AET_INLINE TapRange(V centre, V reach, Real side, Padding padding) {
    using M = Math<V>;
    V whole = M::floor(centre);
    const V part = centre - whole, before = M::floor(reach - part);
    // Brought near the image, to where the padding looks the same, so that it fits an integer.
    if (padding == Padding::kReflection && side > 1) {
      const V period = M::splat(2 * (side - 1));
      whole = clamp(whole - period * M::floor(whole / period), M::splat(0), period);
    } else {
      whole = clamp(whole, M::splat(-2 * kLongestSide), M::splat(side + 2 * kLongestSide));
    }
    first = whole - before, last = whole + M::floor(reach + part), offset = -before - part;
  }

  template <class Real>
  AET_INLINE auto touches(Real side) const {
    return (last >= Real(0)) & (first < side);
  }
};

}  // namespace aet
