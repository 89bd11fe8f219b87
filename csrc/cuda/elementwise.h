// The threads of the Gaussian operators. Each takes a few quads of elements, a block's width apart.
#pragma once

#include "cuda/geometry.h"
#include "math/elementwise.h"

namespace aet::cuda {

constexpr int kQuadsEach = 4;

template <class T>
struct alignas(kQuad * sizeof(T)) Packet {
  T value[kQuad];
};

// Moves a whole quad with one instruction. T is the type of every array, or AnyType.
template <class T>
struct PacketAccess {
  static constexpr int size = kQuad;

  AET_INLINE void load(const Array& array, int64_t first, float (&values)[kQuad]) const {
    if constexpr (std::is_same_v<T, AnyType>) {
      if (array.dtype == Dtype::kFloat32) return PacketAccess<float>().load(array, first, values);
      if (array.dtype == Dtype::kFloat16) return PacketAccess<Half>().load(array, first, values);
      PacketAccess<BFloat16>().load(array, first, values);
    } else {
      const Packet<T> packet = *reinterpret_cast<const Packet<T>*>(static_cast<const T*>(array.data) + first);
      AET_UNROLL
      for (int i = 0; i < kQuad; ++i) values[i] = widen<float>(packet.value[i]);
    }
  }

  AET_INLINE void store(const Array& array, int64_t first, const float (&values)[kQuad]) const {
    if constexpr (std::is_same_v<T, AnyType>) {
      if (array.dtype == Dtype::kFloat32) return PacketAccess<float>().store(array, first, values);
      if (array.dtype == Dtype::kFloat16) return PacketAccess<Half>().store(array, first, values);
      PacketAccess<BFloat16>().store(array, first, values);
    } else {
      Packet<T> packet;
      AET_UNROLL
      for (int i = 0; i < kQuad; ++i) packet.value[i] = narrow<T>(values[i]);
      *reinterpret_cast<Packet<T>*>(static_cast<T*>(array.data) + first) = packet;
    }
  }
};

// Access is SingleAccess, or a PacketAccess if the arrays are aligned for it.
template <class Formula, class Real, class Access>
struct ApplyFormula {
  Elementwise job;
  Sums<1>* parts;  // Null if the block's sum is the total, or no total is wanted.

  AET_INLINE auto operator()(const Place& place) const {
    const int64_t first = int64_t(place.block) * (kThreads * kQuadsEach) + place.thread;
    const int64_t end = smaller(first + kThreads * kQuadsEach, divide_up(job.count, kQuad));
    [[maybe_unused]] Real sum = 0;
    int64_t quad = first;
    if constexpr (!std::is_same_v<Access, SingleAccess>) {
      for (; quad < smaller(end, job.count / kQuad); quad += kThreads) {
        sum += apply_to_quad<Formula, Real>(job, quad, Access());
      }
    }
    for (; quad < end; quad += kThreads)
      sum += apply_to_quad<Formula, Real>(job, quad, single_access(job, quad));
    if constexpr (Formula::kSummable) return Sums<1>{{sum}};
  }

  AET_INLINE void finish(const Place& place, const Sums<1>& sum) const {
    if (parts) {
      parts[place.block] = sum;
    } else if (job.total.data) {
      job.total.store(0, sum.value[0]);
    }
  }
};

}  // namespace aet::cuda
