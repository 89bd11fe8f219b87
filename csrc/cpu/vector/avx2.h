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
AET_INLINE Floats confined(Floats x, Floats low, Floats high) {
  return _mm256_min_ps(_mm256_max_ps(x, low), high);
}
AET_INLINE bool any(Ints mask) { return _mm256_movemask_ps(Floats(mask)); }
AET_INLINE bool any_zero(Floats x) { return any(x == 0); }

AET_INLINE void multiply_wide(Words a, uint32_t b, Words& high, Words& low) {
  const __m256i factor = _mm256_set1_epi32(int(b));
  const __m256 even = __m256(_mm256_mul_epu32(__m256i(a), factor));
  const __m256 odd = __m256(_mm256_mul_epu32(_mm256_srli_epi64(__m256i(a), 32), factor));
  high = Words(_mm256_shuffle_ps(even, odd, 0xDD)), low = Words(_mm256_shuffle_ps(even, odd, 0x88));
}
AET_INLINE Words in_order(Words x) { return Words(_mm256_shuffle_epi32(__m256i(x), 0xD8)); }

AET_INLINE __m256i first_lanes(int count) { return __m256i(lane_numbers() < count); }

// AVX2 has no masked moves for elements under four bytes. These move up to eight bytes, in pieces that may
// overlap.
AET_INLINE uint64_t load_bytes(const char* from, int count) {
  if (count == 8) return load_whole<uint64_t>(from);
  if (count >= 4)
    return load_whole<uint32_t>(from) | uint64_t(load_whole<uint32_t>(from + count - 4)) << 8 * (count - 4);
  if (count >= 2) return load_whole<uint16_t>(from) | uint64_t(uint8_t(from[count - 1])) << 8 * (count - 1);
  return count ? uint8_t(*from) : 0;
}

AET_INLINE void store_bytes(char* to, int count, uint64_t bits) {
  if (count == 8) return store_whole(to, bits);
  if (count >= 4)
    return store_whole(to, uint32_t(bits)), store_whole(to + count - 4, uint32_t(bits >> 8 * (count - 4)));
  if (count >= 2) store_whole(to, uint16_t(bits));
  if (count) to[count - 1] = char(bits >> 8 * (count - 1));
}

// Up to 15 bytes. Inlined at the end of every loop, these would double the time to compile.
__attribute__((noinline)) inline __m128i load_part(const char* from, int size) {
  return _mm_set_epi64x(size > 8 ? load_bytes(from + 8, size - 8) : 0, load_bytes(from, smaller(size, 8)));
}

__attribute__((noinline)) inline void store_part(char* to, int size, __m128i bits) {
  store_bytes(to, smaller(size, 8), bits[0]);
  if (size > 8) store_bytes(to + 8, size - 8, bits[1]);
}

template <class T>
AET_INLINE __m128i load_small(const T* from, int count) {
  if (count != kLanes) return load_part(reinterpret_cast<const char*>(from), count * int(sizeof(T)));
  return sizeof(T) == 1 ? _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)) : load_whole<__m128i>(from);
}

template <class T>
AET_INLINE void store_small(T* to, int count, __m128i bits) {
  if (count != kLanes) return store_part(reinterpret_cast<char*>(to), count * int(sizeof(T)), bits);
  std::memcpy(static_cast<void*>(to), &bits, kLanes * sizeof(T));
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

AET_INLINE void stream(void* to, Floats x) { _mm256_stream_ps(static_cast<float*>(to), x); }
AET_INLINE void end_streams() { _mm_sfence(); }

AET_INLINE void store_three(uint8_t* to, int64_t stride, int count, const Floats (&x)[4]) {
  const __m256i first = _mm256_packus_epi32(_mm256_cvtps_epi32(x[0]), _mm256_cvtps_epi32(x[1]));
  const __m256i third = _mm256_cvtps_epi32(x[2]);
  const Floats quads = Floats(_mm256_packus_epi16(first, _mm256_packus_epi32(third, third)));
  const __m256i planes = __m256i(shuffle<Transpose<2>>(quads, quads));
  AET_UNROLL
  for (int c = 0; c < 3; ++c) store_bytes(reinterpret_cast<char*>(to + c * stride), count, planes[c]);
}

template <int kByte>
AET_INLINE Words low_byte_from(Words x) {
  if (kByte == 0) return x & 0xFF0000FF;
  const Words first = Words(lane_numbers() % 4 * 4);
  return Words(_mm256_shuffle_epi8(__m256i(x), __m256i(first * 0x01000001 + (0x03808000 + kByte))));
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
