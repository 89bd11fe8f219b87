// Code in math/ is written once, for a GPU thread, a CPU scalar and a CPU vector. It knows nothing of
// tensors.
#pragma once

#include <cmath>
#include <cstdint>

// Always inlined: an out-of-line copy made for AVX-512 could be the one that the linker keeps for everyone.
#ifdef __CUDACC__
#define AET_INLINE __host__ __device__ __forceinline__
#else
#define AET_INLINE inline __attribute__((always_inline))
#endif

// For long code with many callers, none of them in cpu/vector. Inlined, it doubles the time to compile.
#ifdef __CUDACC__
#define AET_CALLED_ON_HOST AET_INLINE
#else
#define AET_CALLED_ON_HOST __attribute__((noinline))
#endif

// For short loops over small arrays, which stay in registers only if every index is a constant.
#if defined(__CUDA_ARCH__) || (defined(__clang__) && !defined(__CUDACC__))
#define AET_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define AET_UNROLL
#else
#define AET_UNROLL _Pragma("GCC unroll 16")
#endif

// For a loop that is not worth its code many times over.
#ifdef __CUDA_ARCH__
#define AET_ROLLED _Pragma("unroll 1")
#else
#define AET_ROLLED
#endif

namespace aet {

// What differs between a number and a vector of them. cpu/vector/functions.h has the vectors' version.
template <class Real>
struct Math {
  static AET_INLINE Real splat(Real x) { return x; }
  static AET_INLINE Real floor(Real x) { return std::floor(x); }
  static AET_INLINE Real round(Real x) { return std::rint(x); }
  static AET_INLINE Real exp(Real x) { return std::exp(x); }
  static AET_INLINE Real sqrt(Real x) { return std::sqrt(x); }
  static AET_INLINE Real abs(Real x) { return std::fabs(x); }
  static AET_INLINE Real saturate(Real x) { return x < 0 ? 0 : x > 1 ? 1 : x; }
};

template <class Mask, class T>
AET_INLINE T where(Mask mask, T a, T b) {
  return mask ? a : b;
}

// Both return `a` if it is NaN.
template <class T>
AET_INLINE T smaller(T a, T b) {
  return where(b < a, b, a);
}
template <class T>
AET_INLINE T larger(T a, T b) {
  return where(b > a, b, a);
}

template <class T>
AET_INLINE T clamp(T x, T low, T high) {
  return smaller(larger(x, low), high);
}

AET_INLINE int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

template <int kCount>
struct Sums {
  double value[kCount];

  AET_INLINE Sums operator+(const Sums& other) const {
    Sums total;
    AET_UNROLL
    for (int i = 0; i < kCount; ++i) total.value[i] = value[i] + other.value[i];
    return total;
  }
};

}  // namespace aet
