// Counter-based normal noise: Philox4x32-10 (Salmon and others, 2011) and the Box-Muller transform.
// Counter i gives elements 4i to 4i + 3, whichever thread, lane or device asks.
#pragma once

#include "math/common.h"

namespace aet {

constexpr int kNormalsPerCounter = 4;

// cpu/vector/functions.h has the vectors' version.
template <class Word>
struct WideProduct {
  Word high, low;

  AET_INLINE WideProduct(Word a, uint32_t b) : high(Word(uint64_t(a) * b >> 32)), low(a * b) {}
};

// Turns counters into random bits, in place. Each is one long chain, so a CPU gains by taking two in step.
template <class Word, int kCounters>
AET_INLINE void philox(Word (&words)[kCounters][4], uint64_t key) {
  uint32_t key0 = uint32_t(key), key1 = uint32_t(key >> 32);
  AET_UNROLL
  for (int round = 0; round < 10; ++round) {
    AET_UNROLL
    for (int i = 0; i < kCounters; ++i) {
      Word* const word = words[i];
      const WideProduct<Word> first(word[0], 0xD2511F53u), second(word[2], 0xCD9E8D57u);
      word[0] = second.high ^ (word[1] ^ key0), word[1] = second.low;
      word[2] = first.high ^ (word[3] ^ key1), word[3] = first.low;
    }
    key0 += 0x9E3779B9u, key1 += 0xBB67AE85u;
  }
}

template <class Real>
AET_INLINE void sine_and_cosine(Real half_turns, Real& sine, Real& cosine) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == 4) {
    sincospif(half_turns, &sine, &cosine);
  } else {
    sincospi(half_turns, &sine, &cosine);
  }
#else
  const double angle = 3.14159265358979323846 * half_turns;
  sine = Real(std::sin(angle)), cosine = Real(std::cos(angle));
#endif
}

template <class Real>
AET_INLINE void normals(uint64_t key, int64_t counter, Real (&normal)[kNormalsPerCounter]) {
  uint32_t words[1][4] = {{uint32_t(counter), uint32_t(counter >> 32), 0, 0}};
  philox(words, key);
  const uint32_t* word = words[0];
  AET_UNROLL
  for (int i = 0; i < 4; i += 2) {
    // In (0, 1], and rounded to float32 in every precision, so that one key gives one noise.
    const Real uniform = float(int32_t(word[i] >> 1 | 1)) * 0x1p-31f;
    const Real radius = std::sqrt(-2 * std::log(uniform));
    Real sine, cosine;
    sine_and_cosine(Real(word[i + 1] >> 8) * Real(0x1p-23), sine, cosine);
    normal[i] = radius * cosine, normal[i + 1] = radius * sine;
  }
}

}  // namespace aet
