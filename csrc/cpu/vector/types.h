// Vector types and shuffles, in the compiler's own vector extensions.
//
// Everything in this folder is compiled once for each instruction set, into the namespace AET_SET.
#pragma once

#include <cstring>
#include <utility>

#include "math/storage.h"

// For a lambda in an inner loop.
#define AET_LAMBDA __attribute__((always_inline))

namespace aet::cpu::AET_SET {

constexpr int kLanes = AET_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Quad = float __attribute__((vector_size(16)));

AET_INLINE Floats splat(float x) { return x - Floats{}; }
AET_INLINE Ints to_ints(Floats x) { return __builtin_convertvector(x, Ints); }
AET_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

template <class V>
AET_INLINE V load_whole(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
AET_INLINE void store_whole(void* to, V value) {
  std::memcpy(to, &value, sizeof(V));
}

template <class Pattern, int... kLane>
AET_INLINE Floats shuffle(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(kLane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pattern::source(kLane)...});
#endif
}

// Lane i of the result is lane `Pattern::source(i)` of a and b laid end to end.
template <class Pattern>
AET_INLINE Floats shuffle(Floats a, Floats b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanes>());
}

template <int... kLane>
AET_INLINE Ints lane_numbers(std::integer_sequence<int, kLane...>) {
  return Ints{kLane...};
}

AET_INLINE Ints lane_numbers() { return lane_numbers(std::make_integer_sequence<int, kLanes>()); }

AET_INLINE double sum_of_lanes(Floats x) {
  double sum = 0;
  for (int i = 0; i < kLanes; ++i) sum += x[i];
  return sum;
}

}  // namespace aet::cpu::AET_SET
