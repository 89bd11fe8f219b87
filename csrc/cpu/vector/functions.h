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

// Of x - n log(2), for the nearest whole n. `shifted` is n + 1.5 * 2^23, which has n in its low bits.
// A Taylor series on |r| <= log(2) / 2, where the first term left out is under 1e-8.
AET_INLINE Floats exp_of_remainder(Floats x, Floats& shifted) {
  shifted = x * 1.44269504f + 0x1.8p23f;
  const Floats n = shifted - 0x1.8p23f, r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  // By pairs of terms, since the wait for each step costs more than the steps.
  const Floats square = r * r,
               high = polynomial(r, 1.f / 5040, 1.f / 720) * square + polynomial(r, 1.f / 120, 1.f / 24);
  return (high * square + polynomial(r, 1.f / 6, 0.5f)) * square + (r + 1);
}

AET_INLINE Floats exp(Floats x) {
  Floats shifted;
#if AET_LANES != 16
  // If the result is a normal number, n is simply added to its exponent.
  if (__builtin_expect(!any((Ints(x) & INT32_MAX) > Ints(splat(86))), true)) {
    const Floats series = exp_of_remainder(x, shifted);
    return Floats(Words(series) + (Words(shifted) << 23));
  }
#endif
  const Floats series = exp_of_remainder(at_most(at_least(x, splat(-105)), splat(90)), shifted);
#if AET_LANES == 16
  return _mm512_scalef_ps(series, shifted - 0x1.8p23f);
#else
  // In two factors, since 2^n alone may overflow or vanish when the result does not.
  const Words power = Words(shifted) - Words(splat(0x1.8p23f)), half = Words(Ints(power) >> 1);
  return series * Floats((half + 127) << 23) * Floats((power - half + 127) << 23);
#endif
}

// -2 log(x / 2^31), for x from 1 to 2^31. With x = m * 2^e and m near 1, log(m) = 2 atanh((m - 1) / (m + 1)).
AET_INLINE Floats radius_square(Floats x) {
  const Words exponent = (Words(x) - Words(splat(0.70710678f * 0x1p31f))) & 0xFF800000;
  const Floats m = Floats(Words(x) - exponent), s = (m - 0x1p31f) / (m + 0x1p31f);
  return to_floats(Ints(exponent)) * (-1.38629436f * 0x1p-23f) +
         s * polynomial(s * s, -4.f / 9, -4.f / 7, -4.f / 5, -4.f / 3, -4.f);
}

// The high 24 bits of `turns` are the angle. The polynomials are those of least error within a quarter turn
// of 0, where it is under 6e-8. Half a turn on, both change sign.
AET_INLINE void from_polar(Floats radius, Words turns, Floats& x, Floats& y) {
  const Words doubled = turns + turns;
  const Floats t = to_floats(Ints(doubled & ~511u)) * 0x1p-31f, square = t * t;
  radius = Floats(Words(radius) ^ ((turns ^ doubled) & 0x80000000));
  x = radius * polynomial(square, 0.000859689983f, -0.0208139665f, 0.253653209f, -1.23369888f, 1.f);
  y = radius * t *
      polynomial(square, 0.000150820555f, -0.0046722279f, 0.0796884805f, -0.64596336f, 1.57079629f);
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
