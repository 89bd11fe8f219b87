// The primitives that portable.h describes, in AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

#include "cpu/vector/shuffles.h"

namespace aet::cpu::avx2 {

AET_INLINE Floats floor(Floats x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
AET_INLINE Floats round(Floats x) {
  return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
AET_INLINE Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }
AET_INLINE Floats at_least(Floats x, Floats low) { return _mm256_max_ps(low, x); }
AET_INLINE Floats at_most(Floats x, Floats high) { return _mm256_min_ps(high, x); }
AET_INLINE bool any(Ints mask) { return _mm256_movemask_ps(Floats(mask)); }

AET_INLINE void multiply_wide(Words a, uint32_t b, Words& high, Words& low) {
  const __m256i factor = _mm256_set1_epi32(int(b));
  const __m256 first = __m256(_mm256_mul_epu32(_mm256_shuffle_epi32(__m256i(a), 0x50), factor));
  const __m256 second = __m256(_mm256_mul_epu32(_mm256_shuffle_epi32(__m256i(a), 0xFA), factor));
  high = Words(_mm256_shuffle_ps(first, second, 0xDD)), low = Words(_mm256_shuffle_ps(first, second, 0x88));
}

AET_INLINE __m256i first_lanes(int count) { return __m256i(lane_numbers() < count); }

// AVX2 has no masked moves for elements under four bytes.
template <class T>
AET_INLINE __m128i load_small(const T* from, int count) {
  __m128i bits = _mm_setzero_si128();
  if (count == kLanes) {
    return sizeof(T) == 1 ? _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))
                          : load_whole<__m128i>(from);
  }
  std::memcpy(&bits, from, count * sizeof(T));
  return bits;
}

template <class T>
AET_INLINE void store_small(T* to, int count, __m128i bits) {
  void* bytes = to;
  count == kLanes ? std::memcpy(bytes, &bits, kLanes * sizeof(T))
                  : std::memcpy(bytes, &bits, count * sizeof(T));
}

AET_INLINE __m128i to_16_bits(__m256i x) {
  return _mm_packus_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
}

AET_INLINE Floats load(const float* from, int count) {
  return count == kLanes ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}
AET_INLINE Floats load(const uint8_t* from, int count) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(load_small(from, count)));
}
AET_INLINE Floats load(const Half* from, int count) { return _mm256_cvtph_ps(load_small(from, count)); }
template <class T>
AET_INLINE Words load_bits(const T* from, int count) {
  return Words(_mm256_cvtepu16_epi32(load_small(from, count)));
}

AET_INLINE void store(float* to, int count, Floats x) {
  count == kLanes ? _mm256_storeu_ps(to, x) : _mm256_maskstore_ps(to, first_lanes(count), x);
}
AET_INLINE void store(uint8_t* to, int count, Floats x) {
  const __m128i halves = to_16_bits(_mm256_cvtps_epi32(at_most(x, splat(255))));
  store_small(to, count, _mm_packus_epi16(halves, halves));
}
AET_INLINE void store(Half* to, int count, Floats x) {
  store_small(to, count, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
template <class T>
AET_INLINE void store_bits(T* to, int count, Words bits) {
  store_small(to, count, to_16_bits(__m256i(bits)));
}

AET_INLINE Floats load_quads(const float* base, const int32_t* offsets) {
  return _mm256_set_m128(_mm_loadu_ps(base + offsets[4]), _mm_loadu_ps(base + offsets[0]));
}

AET_INLINE void load_quad_pairs(const float* base, const int32_t* offsets, Floats& left, Floats& right) {
  const float *first = base + offsets[0], *second = base + offsets[4];
  left = _mm256_set_m128(_mm_loadu_ps(second), _mm_loadu_ps(first));
  right = _mm256_set_m128(_mm_loadu_ps(second + 4), _mm_loadu_ps(first + 4));
}

// Plain loads: on many processors with AVX2 alone, they beat its gather.
AET_INLINE void load_pairs(const float* base, const int32_t* offsets, Floats& left, Floats& right) {
  const auto two = [&](int lane) {
    return _mm_castpd_ps(
        _mm_set_pd(load_whole<double>(base + offsets[lane + 1]), load_whole<double>(base + offsets[lane])));
  };
  const __m256 first = _mm256_set_m128(two(4), two(0)), second = _mm256_set_m128(two(6), two(2));
  left = _mm256_shuffle_ps(first, second, 0x88);
  right = _mm256_shuffle_ps(first, second, 0xDD);
}

}  // namespace aet::cpu::avx2
