// The primitives that portable.h describes, in AVX-512.
#pragma once

#include <immintrin.h>

#include "cpu/vector/shuffles.h"

namespace aet::cpu::avx512 {

AET_INLINE Floats floor(Floats x) {
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}
AET_INLINE Floats round(Floats x) {
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
// GCC 12 warns of the undefined value in its own unmasked form.
AET_INLINE Floats sqrt(Floats x) { return _mm512_mask_sqrt_ps(x, 0xFFFF, x); }
AET_INLINE Floats at_least(Floats x, Floats low) { return _mm512_max_ps(low, x); }
AET_INLINE Floats at_most(Floats x, Floats high) { return _mm512_min_ps(high, x); }
AET_INLINE Floats confined(Floats x, Floats low, Floats high) {
  return _mm512_min_ps(_mm512_max_ps(x, low), high);
}
AET_INLINE bool any(Ints mask) { return _mm512_movepi32_mask(__m512i(mask)); }
AET_INLINE bool any_zero(Floats x) { return _mm512_cmp_ps_mask(x, Floats{}, _CMP_EQ_OQ); }

AET_INLINE void multiply_wide(Words a, uint32_t b, Words& high, Words& low) {
  const __m512i factor = _mm512_set1_epi32(int(b));
  const __m512i even = _mm512_mul_epu32(__m512i(a), factor);
  const __m512i odd = _mm512_mul_epu32(_mm512_shuffle_epi32(__m512i(a), _MM_PERM_CDAB), factor);
  high = Words(_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB));
  low = Words(_mm512_mask_shuffle_epi32(even, 0xAAAA, odd, _MM_PERM_CDAB));
}
AET_INLINE Words in_order(Words x) { return x; }

AET_INLINE __mmask16 first_lanes(int count) { return __mmask16((1u << count) - 1); }

AET_INLINE Floats load(const float* from, int count) {
  return count == kLanes ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps(first_lanes(count), from);
}
AET_INLINE Floats load(const uint8_t* from, int count) {
  return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), from)));
}
AET_INLINE Floats load(const Half* from, int count) {
  return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(first_lanes(count), from));
}
template <class T>
AET_INLINE Words load_bits(const T* from, int count) {
  return Words(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), from)));
}

AET_INLINE void store(float* to, int count, Floats x) {
  count == kLanes ? _mm512_storeu_ps(to, x) : _mm512_mask_storeu_ps(to, first_lanes(count), x);
}
AET_INLINE void store(uint8_t* to, int count, Floats x) {
  const __m512i whole = _mm512_cvtps_epi32(at_most(at_least(x, Floats{}), splat(255)));
  _mm_mask_storeu_epi8(to, first_lanes(count), _mm512_cvtepi32_epi8(whole));
}
AET_INLINE void store(Half* to, int count, Floats x) {
  _mm256_mask_storeu_epi16(to, first_lanes(count), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
template <class T>
AET_INLINE void store_bits(T* to, int count, Words bits) {
  _mm256_mask_storeu_epi16(to, first_lanes(count), _mm512_cvtepi32_epi16(__m512i(bits)));
}

AET_INLINE void stream(void* to, Floats x) { _mm512_stream_ps(static_cast<float*>(to), x); }
AET_INLINE void end_streams() { _mm_sfence(); }

AET_INLINE void store_three(uint8_t* to, int64_t stride, int count, const Floats (&x)[4]) {
  AET_UNROLL
  for (int c = 0; c < 3; ++c)
    _mm_mask_storeu_epi8(to + c * stride, first_lanes(count), _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(x[c])));
}

template <int kByte>
AET_INLINE Words low_byte_from(Words x) {
  if (kByte == 0) return x & 0xFF0000FF;
  const Words first = Words(lane_numbers() % 4 * 4);
  return Words(_mm512_shuffle_epi8(__m512i(x), __m512i(first * 0x01000001 + (0x03808000 + kByte))));
}

AET_INLINE Floats load_quads(const float* base, const int32_t* offsets) {
  const auto two = [&](int lane) AET_LAMBDA {
    return _mm256_set_m128(_mm_loadu_ps(base + offsets[lane + 4]), _mm_loadu_ps(base + offsets[lane]));
  };
  return _mm512_insertf32x8(_mm512_castps256_ps512(two(0)), two(8), 1);
}

AET_INLINE void load_quad_pairs(const float* base, const int32_t* offsets, Floats& left, Floats& right) {
  const auto two = [&](int lane) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu_ps(base + offsets[lane])),
                              _mm256_loadu_ps(base + offsets[lane + 4]), 1);
  };
  const __m512 first = two(0), second = two(8);
  left = _mm512_shuffle_f32x4(first, second, 0x88);
  right = _mm512_shuffle_f32x4(first, second, 0xDD);
}

// Plain loads, which beat the gather on many processors.
AET_INLINE void load_pairs(const float* base, const int32_t* offsets, Floats& left, Floats& right) {
  const auto two = [&](int lane) AET_LAMBDA {
    return _mm_castpd_ps(
        _mm_set_pd(load_whole<double>(base + offsets[lane + 1]), load_whole<double>(base + offsets[lane])));
  };
  const auto eight = [&](int lane) AET_LAMBDA {
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_set_m128(two(lane + 2), two(lane))),
                              _mm256_set_m128(two(lane + 6), two(lane + 4)), 1);
  };
  const Floats first = eight(0), second = eight(8);
  left = shuffle<Unzip<0>>(first, second);
  right = shuffle<Unzip<1>>(first, second);
}

}  // namespace aet::cpu::avx512
