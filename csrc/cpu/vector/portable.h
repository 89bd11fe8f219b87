// The primitives that each instruction set provides. These become SSE2 on x86-64 and NEON on Arm.
#pragma once

#include "cpu/vector/shuffles.h"

namespace aet::cpu::portable {

// To the nearest whole number, ties to even.
AET_INLINE Floats round(Floats x) {
  const Floats shift = x < 0 ? splat(-0x1p23f) : splat(0x1p23f);
  return ((x > -0x1p23f) & (x < 0x1p23f)) ? (x + shift) - shift : x;
}

AET_INLINE Floats floor(Floats x) {
  const Floats nearest = round(x);
  return nearest > x ? nearest - 1 : nearest;
}

AET_INLINE Floats sqrt(Floats x) { return Floats{sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

// Both pass on a NaN in x.
AET_INLINE Floats at_least(Floats x, Floats low) { return larger(x, low); }
AET_INLINE Floats at_most(Floats x, Floats high) { return smaller(x, high); }

// Gives `low` for a NaN.
AET_INLINE Floats confined(Floats x, Floats low, Floats high) { return smaller(x > low ? x : low, high); }

AET_INLINE bool any(Ints mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }
AET_INLINE bool any_zero(Floats x) { return any(x == 0); }

// A set may leave pairs of lanes exchanged, which a second product or `in_order` undoes.
AET_INLINE void multiply_wide(Words a, uint32_t b, Words& high, Words& low) {
  using Pairs = uint64_t __attribute__((vector_size(16)));
  constexpr uint64_t kLow = 0xFFFFFFFF;
  const Pairs even = (Pairs(a) & kLow) * b, odd = (Pairs(a) >> 32) * b;
  high = Words(even >> 32 | (odd & ~kLow));
  low = Words((even & kLow) | odd << 32);
}
AET_INLINE Words in_order(Words x) { return x; }

// Loads and stores touch `count` elements, from 0 to kLanes. The other lanes load as zero.
template <class T>
AET_INLINE Floats load(const T* from, int count) {
  if (count == kLanes) return Floats{float(from[0]), float(from[1]), float(from[2]), float(from[3])};
  Floats x{};
  for (int i = 0; i < count; ++i) x[i] = float(from[i]);
  return x;
}

// Of any 16-bit type.
template <class T>
AET_INLINE Words load_bits(const T* from, int count) {
  Words bits{};
  for (int i = 0; i < count; ++i) bits[i] = load_whole<uint16_t>(from + i);
  return bits;
}

AET_INLINE void store(float* to, int count, Floats x) {
  if (count == kLanes) return store_whole(to, x);
  for (int i = 0; i < count; ++i) to[i] = x[i];
}

AET_INLINE void store(uint8_t* to, int count, Floats x) {
  const Ints whole = to_ints(round(x > 0 ? at_most(x, splat(255)) : Floats{}));
  for (int i = 0; i < count; ++i) to[i] = uint8_t(whole[i]);
}

AET_INLINE void store(Half* to, int count, Floats x) {
  for (int i = 0; i < count; ++i) to[i] = Half(float(x[i]));
}

template <class T>
AET_INLINE void store_bits(T* to, int count, Words bits) {
  for (int i = 0; i < count; ++i) store_whole(to + i, uint16_t(bits[i]));
}

// An aligned store that may pass the caches by. Other threads are sure to see it after `end_streams`.
AET_INLINE void stream(void* to, Floats x) { store_whole(to, x); }
AET_INLINE void end_streams() {}

// Three planes, of values from 0 to 255.
AET_INLINE void store_three(uint8_t* to, int64_t stride, int count, const Floats (&x)[4]) {
  AET_UNROLL
  for (int c = 0; c < 3; ++c) {
    const Ints whole = Ints(x[c] + 0x1p23f);
    for (int i = 0; i < count; ++i) to[c * stride + i] = uint8_t(whole[i]);
  }
}

// Each lane keeps its high byte, has byte kByte as its low one, and zeros between.
template <int kByte>
AET_INLINE Words low_byte_from(Words x) {
  return (x & 0xFF000000) | (x >> 8 * kByte & 255);
}

// Quad q is the four floats at base + offsets[4q].
AET_INLINE Floats load_quads(const float* base, const int32_t* offsets) {
  return load_whole<Floats>(base + offsets[0]);
}

// Quad q of `left` is the four floats at base + offsets[4q]; quad q of `right` is the next four.
AET_INLINE void load_quad_pairs(const float* base, const int32_t* offsets, Floats& left, Floats& right) {
  left = load_whole<Floats>(base + offsets[0]);
  right = load_whole<Floats>(base + offsets[0] + 4);
}

// Lane i of `left` is the float at base + offsets[i]; lane i of `right` is the next one.
AET_INLINE void load_pairs(const float* base, const int32_t* offsets, Floats& left, Floats& right) {
  left = Floats{base[offsets[0]], base[offsets[1]], base[offsets[2]], base[offsets[3]]};
  ++base;
  right = Floats{base[offsets[0]], base[offsets[1]], base[offsets[2]], base[offsets[3]]};
}

}  // namespace aet::cpu::portable
