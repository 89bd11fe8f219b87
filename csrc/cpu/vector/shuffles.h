// Between planar vectors, which hold one channel of many pixels, and interleaved ones.
#pragma once

#include "cpu/vector/types.h"

namespace aet::cpu::AET_SET {

struct Reverse {
  static constexpr int source(int i) { return kLanes - 1 - i; }
};

template <int kHalf>
struct Zip {
  static constexpr int source(int i) { return kHalf * kLanes / 2 + i / 2 + i % 2 * kLanes; }
};

template <int kParity>
struct Unzip {
  static constexpr int source(int i) { return 2 * i + kParity; }
};

// The lanes, read as a matrix with so many rows, by columns.
template <int kRows>
struct Transpose {
  static constexpr int source(int i) { return i % kRows * (kLanes / kRows) + i / kRows; }
};

template <int kHalf>
struct Halves {
  static constexpr int source(int i) { return kHalf * kLanes / 2 + i + (i >= kLanes / 2) * kLanes / 2; }
};

// The patterns below stay within each group of four lanes, which is cheap on every processor.
template <int kHalf, int kWidth>
struct ZipInQuads {
  static constexpr int source(int i) {
    return i / 4 * 4 + 2 * kHalf + (kWidth == 1 ? i % 4 / 2 : i % 2) + i / kWidth % 2 * kLanes;
  }
};

template <int kLane>
struct RepeatInQuads {
  static constexpr int source(int i) { return i / 4 * 4 + kLane; }
};

// Vector j of the result has lane 4q + j of x in all of quad q.
AET_INLINE void repeat_in_quads(Floats x, Floats (&repeated)[4]) {
  repeated[0] = shuffle<RepeatInQuads<0>>(x, x), repeated[1] = shuffle<RepeatInQuads<1>>(x, x);
  repeated[2] = shuffle<RepeatInQuads<2>>(x, x), repeated[3] = shuffle<RepeatInQuads<3>>(x, x);
}

// Between four planar vectors and four in which quad q of vector j is pixel 4q + j. Its own inverse.
AET_INLINE void transpose_quads(Floats (&v)[4]) {
  const Floats a = shuffle<ZipInQuads<0, 1>>(v[0], v[1]), b = shuffle<ZipInQuads<0, 1>>(v[2], v[3]);
  const Floats c = shuffle<ZipInQuads<1, 1>>(v[0], v[1]), d = shuffle<ZipInQuads<1, 1>>(v[2], v[3]);
  v[0] = shuffle<ZipInQuads<0, 2>>(a, b), v[1] = shuffle<ZipInQuads<1, 2>>(a, b);
  v[2] = shuffle<ZipInQuads<0, 2>>(c, d), v[3] = shuffle<ZipInQuads<1, 2>>(c, d);
}

// Three vectors take two shuffles for each result: one of the first two, then one that adds the third.
template <bool kInterleave, int kResult, bool kThird>
struct OfThree {
  static constexpr int source(int i) {
    const int flat = kResult * kLanes + i;
    const int wanted = kInterleave ? flat % 3 * kLanes + flat / 3 : 3 * i + kResult;
    if (kThird) return wanted >= 2 * kLanes ? wanted - kLanes : i;
    return wanted < 2 * kLanes ? wanted : i;
  }
};

// AVX2 has no such shuffle. In memory order, no two pixels have the same channel in the same lane of their
// three vectors. So a channel takes one shuffle, and the rest is choosing among three vectors lane by lane.
template <bool kInterleave, int kChannel>
struct Thirds {
  static constexpr int source(int i) {
    if (!kInterleave) return (3 * i + kChannel) % kLanes;
    while (i % 3 != kChannel) i += kLanes;
    return i / 3;
  }
};

// Takes the lanes of result kResult that come from vector kFrom.
template <bool kInterleave, int kResult, int kFrom>
struct TakeThird {
  static constexpr int source(int i) {
    const bool taken =
        kInterleave ? (kResult * kLanes + i) % 3 == kFrom : (kFrom * kLanes + i) % 3 == kResult;
    return i + taken * kLanes;
  }
};

template <bool kInterleave, int kResult>
AET_INLINE Floats of_three(Floats a, Floats b, Floats c) {
  if constexpr (kLanes != 8) {
    return shuffle<OfThree<kInterleave, kResult, true>>(shuffle<OfThree<kInterleave, kResult, false>>(a, b),
                                                        c);
  }
  if (kInterleave) {
    a = shuffle<Thirds<true, 0>>(a, a), b = shuffle<Thirds<true, 1>>(b, b),
    c = shuffle<Thirds<true, 2>>(c, c);
  }
  const Floats two = shuffle<TakeThird<kInterleave, kResult, 1>>(a, b);
  const Floats three = shuffle<TakeThird<kInterleave, kResult, 2>>(two, c);
  return kInterleave ? three : shuffle<Thirds<false, kResult>>(three, three);
}

// Interleaves the first kChannels vectors into memory order, or undoes that.
template <int kChannels, bool kInterleave>
AET_INLINE void rearrange(Floats (&v)[4]) {
  const Floats a = v[0], b = v[1], c = v[2], d = v[3];
  if constexpr (kChannels == 3) {
    v[0] = of_three<kInterleave, 0>(a, b, c);
    v[1] = of_three<kInterleave, 1>(a, b, c);
    v[2] = of_three<kInterleave, 2>(a, b, c);
  } else if constexpr (kLanes == 8) {
    // AVX2 has no single shuffle that takes any lanes of two vectors.
    if (!kInterleave) transpose_quads(v);
    AET_UNROLL
    for (Floats& x : v) x = shuffle<Transpose<kInterleave ? 4 : 2>>(x, x);
    if (kInterleave) transpose_quads(v);
  } else if constexpr (kInterleave) {
    const Floats ac0 = shuffle<Zip<0>>(a, c), ac1 = shuffle<Zip<1>>(a, c);
    const Floats bd0 = shuffle<Zip<0>>(b, d), bd1 = shuffle<Zip<1>>(b, d);
    v[0] = shuffle<Zip<0>>(ac0, bd0), v[1] = shuffle<Zip<1>>(ac0, bd0);
    v[2] = shuffle<Zip<0>>(ac1, bd1), v[3] = shuffle<Zip<1>>(ac1, bd1);
  } else {
    const Floats even0 = shuffle<Unzip<0>>(a, b), odd0 = shuffle<Unzip<1>>(a, b);
    const Floats even1 = shuffle<Unzip<0>>(c, d), odd1 = shuffle<Unzip<1>>(c, d);
    v[0] = shuffle<Unzip<0>>(even0, even1), v[1] = shuffle<Unzip<0>>(odd0, odd1);
    v[2] = shuffle<Unzip<1>>(even0, even1), v[3] = shuffle<Unzip<1>>(odd0, odd1);
  }
}

template <int kChannels>
AET_INLINE void interleave(Floats (&v)[4]) {
  rearrange<kChannels, true>(v);
}

template <int kChannels>
AET_INLINE void deinterleave(Floats (&v)[4]) {
  rearrange<kChannels, false>(v);
}

// Lane i of the result is the sum of the lanes of `vectors[i]`, which are scrambled.
AET_INLINE Floats sum_each(Floats (&vectors)[kLanes]) {
  if constexpr (kLanes == 8) {
    Floats sums[2];
    AET_UNROLL
    for (int i = 0; i < 2; ++i) {
      const Floats* const from = vectors + 4 * i;
      Floats four[4] = {from[0], from[1], from[2], from[3]};
      transpose_quads(four);
      sums[i] = (four[0] + four[1]) + (four[2] + four[3]);
    }
    return shuffle<Halves<0>>(sums[0], sums[1]) + shuffle<Halves<1>>(sums[0], sums[1]);
  }
  AET_UNROLL
  for (int count = kLanes / 2; count > 0; count /= 2) {
    AET_UNROLL
    for (int i = 0; i < count; ++i) {
      const Floats first = vectors[2 * i], second = vectors[2 * i + 1];
      vectors[i] = shuffle<Unzip<0>>(first, second) + shuffle<Unzip<1>>(first, second);
    }
  }
  return vectors[0];
}

}  // namespace aet::cpu::AET_SET
