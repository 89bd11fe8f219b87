// Keys's cubic kernel with a = -0.75, as in OpenCV and torch. V is a number or a vector.
#pragma once

#include "math/common.h"

namespace aet {

// For the taps at -1, 0, 1 and 2, of a point `t` past tap 0.
template <class V>
struct Cubic {
  static constexpr float kA = -0.75f;

  V t, weights[4];

  static AET_INLINE Cubic at(V t) {
    const V s = 1.f - t, outer = kA * t * s;
    const V before = outer * s, after = outer * t, rise = t * t * (3.f - 2.f * t);
    return {t, {before, 1.f - rise - after, rise - before, after}};
  }

  // The derivatives of the weights.
  static AET_INLINE Cubic slopes_at(V t) {
    const V s = 1.f - t;
    const V before = kA * s * (s - 2.f * t), after = kA * t * (2.f * s - t), rise = 6.f * t * s;
    return {t, {before, -rise - after, rise - before, after}};
  }

  AET_INLINE V sum(const V (&taps)[4]) const {
    return weights[0] * taps[0] + weights[1] * taps[1] + weights[2] * taps[2] + weights[3] * taps[3];
  }

  // A tap with no weight changes no bit, be it NaN or infinite. A caller that has no such tap can say so.
  template <bool kMayBeZero = true>
  AET_INLINE V blend(const V (&taps)[4]) const {
    const V blended = sum(taps);
    if constexpr (kMayBeZero) return t == Math<V>::splat(0) ? taps[1] : blended;
    return blended;
  }
};

}  // namespace aet
