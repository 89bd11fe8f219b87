// Threads for images of three channels, and the warp's for one too, in float32 with 32-bit offsets. They
// compute what the general ones do, but find each tap once for all channels, and issue all of a pixel's loads
// with no branch between them.
#pragma once

#include "cuda/geometry.h"
#include "math/views.h"

namespace aet::cuda {

constexpr int kColours = 3;

// A row or a column. One outside the image has the offset of the first, so reading it is safe.
struct Line {
  bool within;
  int32_t offset;

  AET_INLINE Line(int32_t index, int64_t count, int64_t stride)
      : within(uint32_t(index) < uint32_t(count)), offset((within ? index : 0) * int32_t(stride)) {}
};

template <class T>
struct ColourImage {
  const Images& images;
  T* data;

  AET_INLINE ColourImage(const Images& batch, int64_t image)
      : images(batch), data(static_cast<T*>(batch.image(image).data)) {}

  AET_INLINE Line row(int32_t y) const { return {y, images.height, images.row_stride}; }
  AET_INLINE Line column(int32_t x) const { return {x, images.width, images.column_stride}; }

  AET_INLINE float read(int channel, Line y, Line x, float outside) const {
    const float value = widen<float>(data[channel * int32_t(images.channel_stride) + y.offset + x.offset]);
    return y.within && x.within ? value : outside;
  }

  AET_INLINE T& at(int channel, int32_t y, int32_t x) const { return data[images.offset(channel, y, x)]; }
};

// The source of a warp.
template <class T, int kChannels>
struct ColourSource {
  const Warp& job;
  Map<float> map;
  ColourImage<T> image;
  float fills[kChannels];

  AET_INLINE ColourSource(const Warp& warp, const Map<float>* maps, int64_t index)
      : job(warp), map(maps[index]), image(warp.source, index) {
    AET_UNROLL
    for (int c = 0; c < kChannels; ++c) fills[c] = warp.fill.of<float>(c);
  }

  struct Pixel {
    Position<float> position;
    float tx, ty;
    Taps<float> taps[kChannels];
  };

  AET_INLINE Pixel read(int32_t v, int32_t u) const {
    const int32_t width = int32_t(job.source.width), height = int32_t(job.source.height);
    const auto at = locate(map, float(u), float(v), float(width), float(height), job.sampling);
    const Footprint<float, int32_t> foot(at, width, height);
    const int32_t y = at.inside ? foot.y : height;  // Below the image, every tap is `fill`.
    const Line upper = image.row(y), lower = image.row(y + 1);
    const Line left = image.column(foot.x), right = image.column(foot.x + 1);
    Pixel pixel{at, foot.tx, foot.ty, {}};
    AET_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      pixel.taps[c] = {image.read(c, upper, left, fills[c]), image.read(c, upper, right, fills[c]),
                       image.read(c, lower, left, fills[c]), image.read(c, lower, right, fills[c])};
    }
    return pixel;
  }
};

template <class T, int kChannels>
struct ColourWarp {
  Warp job;
  const Map<float>* maps;

  AET_INLINE void operator()(const Place& place) const {
    const ColourSource<T, kChannels> source(job, maps, place.row);
    const ColourImage<T> destination(job.destination, place.row);
    for (ThreadPixels<int32_t> at(place, job.destination); at.more(); at.next()) {
      const auto pixel = source.read(at.v, at.u);
      AET_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        destination.at(c, at.v, at.u) = narrow<T>(pixel.taps[c].value(pixel.tx, pixel.ty));
      }
    }
  }
};

struct ColourMapGradient {
  Warp job;
  const Map<float>* maps;
  Sums<9>* parts;

  AET_INLINE Sums<9> operator()(const Place& place) const {
    const ColourSource<float, kColours> source(job, maps, place.row);
    const ColourImage<float> grad(job.destination, place.row);
    float grad_map[9] = {};
    for (ThreadPixels<int32_t> at(place, job.destination); at.more(); at.next()) {
      const auto pixel = source.read(at.v, at.u);
      float grad_x = 0, grad_y = 0;
      AET_UNROLL
      for (int c = 0; c < kColours; ++c) {
        grad_x += grad.at(c, at.v, at.u) * pixel.taps[c].along_x(pixel.ty);
        grad_y += grad.at(c, at.v, at.u) * pixel.taps[c].along_y(pixel.tx);
      }
      add_map_gradient(pixel.position, float(at.u), float(at.v), grad_x, grad_y, grad_map);
    }
    return as_sums(grad_map);
  }
  AET_INLINE void finish(const Place& place, const Sums<9>& sums) const {
    parts[place.block_in_grid()] = sums;
  }
};

// Never fused with the next addition, so that a crop has the same bits from either kernel and in either view.
AET_INLINE float rounded_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

// From uint8 to float32, as in training.
struct ColourViews {
  Views job;
  const Map<float>* maps;

  AET_INLINE void operator()(const Place& place) const {
    const ColourImage<uint8_t> source(job.source, place.row);
    const ColourImage<float> original(job.original, place.row), transformed(job.transformed, place.row);
    const Map<float> map = maps[place.row];
    const int32_t width = int32_t(job.original.width), height = int32_t(job.original.height);
    const Crop crop = job.crops[place.row];
    // A crop farther off than this is just as black, and nothing below can overflow.
    const int32_t top = clamp(crop.top, -height, int32_t(job.source.height));
    const int32_t edge = clamp(crop.left, -width, int32_t(job.source.width));
    const int32_t first = crop.flip ? edge + width - 1 : edge, step = crop.flip ? -1 : 1;
    const float unit = job.unit<float>(), fill = float(job.fill);
    float mean[kColours], gain[kColours];
    AET_UNROLL
    for (int c = 0; c < kColours; ++c) mean[c] = job.mean.load<float>(c), gain[c] = job.std.load<float>(c);
    AET_UNROLL
    for (int c = 0; c < kColours; ++c) gain[c] = 1 / gain[c];

    for (ThreadPixels<int32_t> at(place, job.original); at.more(); at.next()) {
      const Footprint<float, int32_t> foot(
          locate(map, float(at.u), float(at.v), float(width), float(height), kViewSampling), width, height);
      const Line upper = source.row(top + foot.y), lower = source.row(top + foot.y + 1);
      const Line left = source.column(first + step * foot.x),
                 right = source.column(first + step * (foot.x + 1));
      const Line row = source.row(top + at.v), column = source.column(first + step * at.u);
      float plain[kColours], warped[kColours];
      AET_UNROLL
      for (int c = 0; c < kColours; ++c) {
        const auto tap = [&](bool in_crop, Line y, Line x) {
          const float value = rounded_product(source.read(c, y, x, 0), unit);
          return in_crop ? value : fill;
        };
        const Taps<bool>& in = foot.within;
        const Taps<float> taps{tap(in.upper_left, upper, left), tap(in.upper_right, upper, right),
                               tap(in.lower_left, lower, left), tap(in.lower_right, lower, right)};
        plain[c] = tap(true, row, column), warped[c] = taps.value(foot.tx, foot.ty);
      }
      AET_UNROLL
      for (int c = 0; c < kColours; ++c) {
        original.at(c, at.v, at.u) = (plain[c] - mean[c]) * gain[c];
        transformed.at(c, at.v, at.u) = (warped[c] - mean[c]) * gain[c];
      }
    }
  }
};

}  // namespace aet::cuda
