// Arrays whose element type is known only at run time, and conversions to and from the working precision.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <type_traits>

#include "math/common.h"

namespace aet {

using BFloat16 = torch::headeronly::BFloat16;
using Half = torch::headeronly::Half;

enum class Dtype : int { kFloat32, kFloat64, kFloat16, kBFloat16, kUint8, kUint16, kInt16 };

// In place of an element type: look at the array's dtype on each access.
struct AnyType {};
// The same, with the 16-bit integers that only the warp takes.
struct AnyPixel {};

template <class T>
constexpr int kLowest = std::is_signed_v<T> ? -(1 << (8 * sizeof(T) - 1)) : 0;
template <class T>
constexpr int kHighest = kLowest<T> + (1 << 8 * sizeof(T)) - 1;

template <class Real, class T>
AET_INLINE Real widen(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<Real>(value);
  } else {
    return static_cast<Real>(static_cast<float>(value));
  }
}

template <class T, class Real>
AET_INLINE T narrow(Real value) {
  if constexpr (std::is_integral_v<T>) {
    const Real lowest = Real(kLowest<T>), highest = Real(kHighest<T>);
    return static_cast<T>(value > lowest ? Math<Real>::round(smaller(value, highest)) : lowest);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value);
  } else {
    return T(static_cast<float>(value));
  }
}

struct Array {
  void* data;  // Null for an operand that is absent or a result that is not wanted.
  Dtype dtype;

  template <class Real, class T = AnyType, class Index>
  AET_INLINE Real load(Index index) const {
    if constexpr (std::is_same_v<T, AnyPixel>) {
      return load_pixel<Real>(index);
    } else if constexpr (std::is_same_v<T, AnyType>) {
      if (dtype == Dtype::kFloat32) return load<Real, float>(index);
      if (dtype == Dtype::kBFloat16) return load<Real, BFloat16>(index);
      if (dtype == Dtype::kFloat16) return load<Real, Half>(index);
      if (dtype == Dtype::kUint8) return load<Real, uint8_t>(index);
      return load<Real, double>(index);
    } else {
      return widen<Real>(static_cast<const T*>(data)[index]);
    }
  }

  template <class T = AnyType, class Real, class Index>
  AET_INLINE void store(Index index, Real value) const {
    if constexpr (std::is_same_v<T, AnyPixel>) {
      store_pixel(index, value);
    } else if constexpr (std::is_same_v<T, AnyType>) {
      if (dtype == Dtype::kFloat32) return store<float>(index, value);
      if (dtype == Dtype::kBFloat16) return store<BFloat16>(index, value);
      if (dtype == Dtype::kFloat16) return store<Half>(index, value);
      if (dtype == Dtype::kUint8) return store<uint8_t>(index, value);
      store<double>(index, value);
    } else {
      static_cast<T*>(data)[index] = narrow<T>(value);
    }
  }

  template <class Real, class Index>
  AET_CALLED_ON_HOST Real load_pixel(Index index) const {
    if (dtype == Dtype::kUint16) return load<Real, uint16_t>(index);
    if (dtype == Dtype::kInt16) return load<Real, int16_t>(index);
    return load<Real>(index);
  }

  template <class Real, class Index>
  AET_CALLED_ON_HOST void store_pixel(Index index, Real value) const {
    if (dtype == Dtype::kUint16) return store<uint16_t>(index, value);
    if (dtype == Dtype::kInt16) return store<int16_t>(index, value);
    store(index, value);
  }

  AET_INLINE int element_size() const {
    return dtype == Dtype::kFloat32 ? 4 : dtype == Dtype::kFloat64 ? 8 : dtype == Dtype::kUint8 ? 1 : 2;
  }

  AET_INLINE Array advanced(int64_t elements) const {
    return {static_cast<char*>(data) + elements * element_size(), dtype};
  }
};

// N x C x H x W, with strides in elements.
struct Images {
  Array array;
  int64_t count, channels, height, width;
  int64_t image_stride, channel_stride, row_stride, column_stride;

  AET_INLINE Array image(int64_t index) const { return array.advanced(index * image_stride); }

  template <class Index>
  AET_INLINE Index offset(Index channel, Index y, Index x) const {
    return channel * Index(channel_stride) + y * Index(row_stride) + x * Index(column_stride);
  }

  // Whether float32 coordinates and 32-bit offsets within an image will do.
  AET_INLINE bool fits_32_bits() const {
    constexpr int64_t kLargestSide = 1 << 15;  // Here a float32 coordinate still resolves 1/256 pixel.
    return array.dtype != Dtype::kFloat64 && height <= kLargestSide && width <= kLargestSide &&
           offset<int64_t>(channels, height + 1, width + 1) <= INT32_MAX && channels <= INT32_MAX;
  }
};

}  // namespace aet
