// Moves runs of pixels between an image of any layout and type, and planar vectors: one for each of up to
// four channels. Absent channels and lanes load as zero.
#pragma once

#include "cpu/vector/functions.h"
#include "math/warp.h"

namespace aet::cpu::AET_SET {

using Pixels = Floats[kChannelGroup];

// Up to four neighbouring channels of one image.
struct Channels {
  const Images& images;
  int64_t image, first;
  int count;

  // The same, with a count that the compiler can see. 4 stands for any.
  template <int kCount>
  AET_INLINE Channels known() const {
    return {images, image, first, kCount == 4 ? count : kCount};
  }
};

// Calls `visit(first, count)` for each group of channels.
template <class Visit>
AET_INLINE void for_each_group(int64_t channels, const Visit& visit) {
  for (int64_t first = 0; first < channels; first += kChannelGroup) {
    visit(first, int(smaller<int64_t>(kChannelGroup, channels - first)));
  }
}

template <class T>
struct PlanarPixels {
  T* data;
  int64_t row_stride, channel_stride;
  int channels;

  AET_INLINE void read(int64_t y, int64_t x, int count, Pixels& pixels) const {
    const T* at = data + y * row_stride + x;
    AET_UNROLL
    for (int c = 0; c < 4; ++c) pixels[c] = c < channels ? load(at + c * channel_stride, count) : Floats{};
  }

  AET_INLINE void write(int64_t y, int64_t x, int count, Pixels& pixels) const {
    T* at = data + y * row_stride + x;
    AET_UNROLL
    for (int c = 0; c < 4; ++c) {
      if (c < channels) store(at + c * channel_stride, count, pixels[c]);
    }
  }
};

template <class T, int kChannels>
struct InterleavedPixels {
  T* data;
  int64_t row_stride;

  static AET_INLINE int in_part(int count, int part) {
    return clamp(count * kChannels - part * kLanes, 0, kLanes);
  }

  AET_INLINE void read(int64_t y, int64_t x, int count, Pixels& pixels) const {
    const T* at = data + y * row_stride + x * kChannels;
    AET_UNROLL
    for (int i = 0; i < 4; ++i)
      pixels[i] = i < kChannels ? load(at + i * kLanes, in_part(count, i)) : Floats{};
    deinterleave<kChannels>(pixels);
  }

  AET_INLINE void write(int64_t y, int64_t x, int count, Pixels& pixels) const {
    T* at = data + y * row_stride + x * kChannels;
    interleave<kChannels>(pixels);
    AET_UNROLL
    for (int i = 0; i < kChannels; ++i) store(at + i * kLanes, in_part(count, i), pixels[i]);
  }
};

template <class T>
struct StridedPixels {
  T* data;
  int64_t row_stride, channel_stride, column_stride;
  int channels;

  __attribute__((noinline)) void read(int64_t y, int64_t x, int count, Pixels& pixels) const {
    for (int c = 0; c < 4; ++c) pixels[c] = Floats{};
    for (int c = 0; c < channels; ++c) {
      const T* at = data + y * row_stride + x * column_stride + c * channel_stride;
      T run[kLanes] = {};
      for (int i = 0; i < count; ++i) run[i] = at[i * column_stride];
      pixels[c] = load(run, kLanes);
    }
  }

  __attribute__((noinline)) void write(int64_t y, int64_t x, int count, Pixels& pixels) const {
    for (int c = 0; c < channels; ++c) {
      T* at = data + y * row_stride + x * column_stride + c * channel_stride;
      T run[kLanes];
      store(run, kLanes, pixels[c]);
      for (int i = 0; i < count; ++i) at[i * column_stride] = run[i];
    }
  }
};

// Calls `visit` with whichever of the classes above fits. Their `write` may scramble its argument.
template <class T, class Visit>
AET_INLINE void with_layout(const Channels& group, T* data, const Visit& visit) {
  const Images& images = group.images;
  data += group.image * images.image_stride + group.first * images.channel_stride;
  const bool interleaved = images.channel_stride == 1 && images.column_stride == group.count;
  if (images.column_stride == 1) {
    visit(PlanarPixels<T>{data, images.row_stride, images.channel_stride, group.count});
  } else if (interleaved && group.count == 3) {
    visit(InterleavedPixels<T, 3>{data, images.row_stride});
  } else if (interleaved && group.count == 4) {
    visit(InterleavedPixels<T, 4>{data, images.row_stride});
  } else {
    visit(
        StridedPixels<T>{data, images.row_stride, images.channel_stride, images.column_stride, group.count});
  }
}

template <class Visit>
AET_INLINE void with_pixels(const Channels& group, const Visit& visit) {
  with_pixel_type(group.images.array, [&](auto* data) AET_LAMBDA { with_layout(group, data, visit); });
}

// Calls `visit(x, count)` along a row. Whole vectors get their own copy of the loop body.
template <class Visit>
AET_INLINE void for_each_run(int width, const Visit& visit) {
  int x = 0;
  for (; x + kLanes <= width; x += kLanes) visit(x, kLanes);
  if (x < width) visit(x, width - x);
}

}  // namespace aet::cpu::AET_SET
