// The images' gradient of a bilinear warp with no atomic additions: the thread of a source pixel visits the
// destination pixels that have it as a tap. They lie in the image of the 2 x 2 square about it.
#pragma once

#include "cuda/geometry.h"
#include "math/warp.h"

namespace aet::cuda {

// From source to destination.
struct Reach {
  Map<float> map;
  bool
      small;  // Whether no source pixel has many destination pixels to visit. If not, the image is scattered.

  struct Box {
    float left, right, top, bottom;
  };

  AET_INLINE float divisor(float x, float y) const { return map.m[6] * x + map.m[7] * y + map.m[8]; }

  AET_INLINE Box around(float x, float y) const {
    const float* m = map.m;
    Box box{FLT_MAX, -FLT_MAX, FLT_MAX, -FLT_MAX};
    AET_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const float cx = corner & 1 ? x + 1 : x - 1, cy = corner & 2 ? y + 1 : y - 1,
                  scale = 1 / divisor(cx, cy);
      const float u = (m[0] * cx + m[1] * cy + m[2]) * scale, v = (m[3] * cx + m[4] * cy + m[5]) * scale;
      box = {smaller(box.left, u), larger(box.right, u), smaller(box.top, v), larger(box.bottom, v)};
    }
    return box;
  }
};

// Decided on the device for each image, so that the host does not wait to see the matrices.
struct FindReaches {
  int64_t count;
  const Map<float>* maps;
  float width, height;  // Of the source.
  Reach* reaches;

  AET_INLINE void operator()(int64_t index) const {
    constexpr float kLargestBox = 8, kDivisorRange = 8;
    Map<double> backward;
    AET_UNROLL
    for (int i = 0; i < 9; ++i) backward.m[i] = maps[index].m[i];
    Reach reach{invert(backward, FLT_EPSILON, false).rounded<float>(), true};
    const float central = reach.divisor(width / 2, height / 2);
    AET_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      // The divisor is linear, so if it is clear of zero at the corners, the horizon misses the source.
      const float ratio = reach.divisor(corner & 1 ? width : -1, corner & 2 ? height : -1) / central;
      const Reach::Box box = reach.around(corner & 1 ? width - 1 : 0, corner & 2 ? height - 1 : 0);
      reach.small &= ratio > 2 / kDivisorRange && box.right - box.left <= kLargestBox &&
                     box.bottom - box.top <= kLargestBox && box.left <= box.right && box.top <= box.bottom;
    }
    reaches[index] = reach;
  }
};

// Writes every element, with zeros where the image is left to be scattered.
template <class T>
struct GatherSourceGradient {
  WarpBackward job;
  const Map<float>* maps;
  const Reach* reaches;

  AET_INLINE void operator()(const Place& place) const {
    for (int32_t first = 0; first < int32_t(job.grad_source.channels); first += kChannelGroup) {
      write_group<1>(place, ThreadPixels<int32_t>(place, job.grad_source), first);
    }
  }

  // Up to four channels that are kStep apart, of each of the thread's pixels.
  template <int kStep, class Pixels>
  AET_INLINE void write_group(const Place& place, Pixels at, int32_t first) const {
    const WarpPixels<float, int32_t, T> pixels(job.warp, maps[place.row], place.row);
    const Reach reach = reaches[place.row];
    const Images& out = job.grad_source;
    const Array grad = out.image(place.row);
    const int count = smaller(kChannelGroup, (int32_t(out.channels) - first + kStep - 1) / kStep);
    for (; at.more(); at.next()) {
      float sums[kChannelGroup] = {};
      if (reach.small) gather<kStep>(pixels, reach, float(at.u), float(at.v), first, count, sums);
      AET_UNROLL
      for (int c = 0; c < kChannelGroup; ++c) {
        if (c < count) grad.store<float>(out.offset(first + c * kStep, at.v, at.u), sums[c]);
      }
    }
  }

  template <int kStep>
  AET_INLINE void gather(const WarpPixels<float, int32_t, T>& pixels, const Reach& reach, float x, float y,
                         int32_t first, int count, float (&sums)[kChannelGroup]) const {
    constexpr Sampling kPlain{Mode::kBilinear, Padding::kFill, false};
    const Images& incoming = job.warp.destination;
    const float width = float(incoming.width), height = float(incoming.height);
    // What rounding leaves out of the box has a weight no larger than that rounding.
    const Reach::Box box = reach.around(x, y);
    const int32_t left = int32_t(std::ceil(clamp(box.left, 0.f, width)));
    const int32_t right = int32_t(std::floor(clamp(box.right, -1.f, width - 1)));
    const int32_t bottom = int32_t(std::floor(clamp(box.bottom, -1.f, height - 1)));
    for (int32_t v = int32_t(std::ceil(clamp(box.top, 0.f, height))); v <= bottom; ++v) {
      AET_ROLLED
      for (int32_t u = left; u <= right; ++u) {
        const auto at = locate(pixels.map, float(u), float(v), 0.f, 0.f, kPlain);
        const float across = 1 - std::fabs(at.x.projected - x), down = 1 - std::fabs(at.y.projected - y);
        if (!(across > 0 && down > 0)) continue;
        AET_UNROLL
        for (int c = 0; c < kChannelGroup; ++c) {
          if (c < count) sums[c] += across * down * pixels.incoming(first + c * kStep, v, u);
        }
      }
    }
  }
};

}  // namespace aet::cuda
