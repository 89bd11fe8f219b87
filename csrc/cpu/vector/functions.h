// Functions of vectors, built on the primitives of the instruction set.
#pragma once

#if AET_LANES == 16
#include "cpu/vector/avx512.h"
#elif AET_LANES == 8
#include "cpu/vector/avx2.h"
#else
#include "cpu/vector/portable.h"
#endif
#include "math/noise.h"

namespace aet::cpu::AET_SET {

AET_INLINE Floats load(const BFloat16* from, int count) { return Floats(load_bits(from, count) << 16); }
AET_INLINE Floats load(const uint16_t* from, int count) { return to_floats(Ints(load_bits(from, count))); }
AET_INLINE Floats load(const int16_t* from, int count) {
  return to_floats(Ints(load_bits(from, count) << 16) >> 16);
}

template <class T>
AET_INLINE Words rounded_to(Floats x) {
  return Words(to_ints(round(x > float(kLowest<T>) ? at_most(x, splat(kHighest<T>)) : splat(kLowest<T>))));
}

AET_INLINE void store(uint16_t* to, int count, Floats x) { store_bits(to, count, rounded_to<uint16_t>(x)); }
AET_INLINE void store(int16_t* to, int count, Floats x) {
  store_bits(to, count, rounded_to<int16_t>(x) & 0xFFFF);
}

AET_INLINE void store(BFloat16* to, int count, Floats x) {
  const Words bits = Words(x), nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  store_bits(to, count, x == x ? nearest_even : Words{} + 0x7FC0);
}

// Calls `visit` with the array's data as a pointer to its element type, which is not float64.
template <class Visit>
AET_INLINE void with_type(const Array& array, const Visit& visit) {
  switch (array.dtype) {
    case Dtype::kUint8: return visit(static_cast<uint8_t*>(array.data));
    case Dtype::kFloat16: return visit(static_cast<Half*>(array.data));
    case Dtype::kBFloat16: return visit(static_cast<BFloat16*>(array.data));
    default: return visit(static_cast<float*>(array.data));
  }
}

// The same for the types that the warp takes.
template <class Visit>
AET_INLINE void with_pixel_type(const Array& array, const Visit& visit) {
  if (array.dtype == Dtype::kUint16) return visit(static_cast<uint16_t*>(array.data));
  if (array.dtype == Dtype::kInt16) return visit(static_cast<int16_t*>(array.data));
  with_type(array, visit);
}

// Lane i of the result is lane `lanes[i]` of x.
AET_INLINE Floats permute(Floats x, Ints lanes) {
#ifdef __clang__
  Floats result;
  for (int i = 0; i < kLanes; ++i) result[i] = x[lanes[i]];
  return result;
#else
  return __builtin_shuffle(x, lanes);
#endif
}

// `sum + weight * x`, where x counts for nothing, not even as NaN, if the weight is not positive.
AET_INLINE Floats add_product_where_positive(Floats sum, Floats weight, Floats x) {
#if AET_LANES == 16
  return _mm512_mask3_fmadd_ps(weight, x, sum, _mm512_cmp_ps_mask(weight, Floats{}, _CMP_GT_OQ));
#else
  return sum + weight * Floats(Ints(x) & (weight > 0));
#endif
}

// Coefficients from the highest power down.
template <class... Rest>
AET_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats sum = splat(highest);
  ((sum = sum * x + rest), ...);
  return sum;
}

// A Taylor series on |r| <= log(2) / 2, where the first term left out is under 1e-8.
AET_INLINE Floats exp(Floats x) {
  x = at_most(at_least(x, splat(-105)), splat(90));
  // Adding 1.5 * 2^23 rounds to a whole number and leaves that number in the low bits.
  const Floats shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
  const Floats r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  const Floats series = polynomial(r, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f);
#if AET_LANES == 16
  return _mm512_scalef_ps(series, n);
#else
  // In two factors, since 2^n alone may overflow or vanish when the result does not.
  const Words power = Words(shifted) - Words(splat(0x1.8p23f)), half = Words(Ints(power) >> 1);
  return series * Floats((half + 127) << 23) * Floats((power - half + 127) << 23);
#endif
}

// Of a positive normal number: with x = m * 2^e and m near 1, log(m) = 2 atanh((m - 1) / (m + 1)).
AET_INLINE Floats log(Floats x) {
  const Ints exponent = (Ints(x) - Ints(splat(0.70710678f))) >> 23;
  const Floats m = Floats(Words(x) - (Words(exponent) << 23)), s = (m - 1) / (m + 1);
  return to_floats(exponent) * 0.69314718f + s * polynomial(s * s, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f);
}

// The angle is in units of 2^-24 turn. Taylor series about the nearest quarter turn.
AET_INLINE void sine_and_cosine(Words angle, Floats& sine, Floats& cosine) {
  const Words quarter = (angle + (1 << 21)) >> 22;
  const Floats r = to_floats(Ints(angle - (quarter << 22))) * (6.28318531f * 0x1p-24f), square = r * r;
  const Floats s = r * polynomial(square, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1.f);
  const Floats c = polynomial(square, 1.f / 40320, -1.f / 720, 1.f / 24, -0.5f, 1.f);
  const auto even = (quarter & 1) == 0;
  sine = Floats(Words(even ? s : c) ^ (quarter << 30 & 0x80000000));
  cosine = Floats(Words(even ? c : s) ^ ((quarter + 1) << 30 & 0x80000000));
}

}  // namespace aet::cpu::AET_SET

namespace aet {

template <>
struct Math<cpu::AET_SET::Floats> {
  using V = cpu::AET_SET::Floats;
  static AET_INLINE V splat(float x) { return cpu::AET_SET::splat(x); }
  static AET_INLINE V floor(V x) { return cpu::AET_SET::floor(x); }
  static AET_INLINE V round(V x) { return cpu::AET_SET::round(x); }
  static AET_INLINE V exp(V x) { return cpu::AET_SET::exp(x); }
  static AET_INLINE V sqrt(V x) { return cpu::AET_SET::sqrt(x); }
  static AET_INLINE V abs(V x) { return V(cpu::AET_SET::Ints(x) & INT32_MAX); }
  static AET_INLINE V saturate(V x) {
    return cpu::AET_SET::at_most(cpu::AET_SET::at_least(x, V{}), splat(1));
  }
};

template <>
struct WideProduct<cpu::AET_SET::Words> {
  cpu::AET_SET::Words high, low;

  AET_INLINE WideProduct(cpu::AET_SET::Words a, uint32_t b) { cpu::AET_SET::multiply_wide(a, b, high, low); }
};

}  // namespace aet
