// Both views of one image. Its crop, as planar float32 in the thread's scratch, is the source of the warp.
#pragma once

#include "cpu/vector/warp.h"

namespace aet::cpu::AET_SET {

inline Images copy_crop(const Views& job, const Channels& source, Buffer& buffer) {
  const int64_t height = job.original.height, width = job.original.width;
  // A whole vector may run over either end of a row; its spare lanes are zero, which is black.
  const int64_t pitch = divide_up(width, kLanes) * kLanes + kLanes, plane = pitch * height;
  const int64_t floats = kLanes + source.count * plane;
  float* const copy =
      static_cast<float*>(std::memset(buffer.floats(floats), 0, floats * sizeof(float))) + kLanes;

  const Crop crop = job.crops[source.image];
  const int64_t top = larger(crop.top, 0), bottom = smaller(crop.top + height, job.source.height);
  const int64_t left = larger(crop.left, 0), right = smaller(crop.left + width, job.source.width);
  const float unit = job.unit<float>();
  const int channels = source.count;
  const auto copy_rows = [&](const auto image) {
    for (int64_t y = top; y < bottom && left < right; ++y) {
      float* const row = copy + (y - crop.top) * pitch;
      for_each_run(int(right - left), [&](int x, int count) AET_LAMBDA {
        Pixels pixels;
        image.read(y, left + x, count, pixels);
        const int64_t column = left + x - crop.left;
        float* const to = row + (crop.flip ? width - kLanes - column : column);
        AET_UNROLL
        for (int c = 0; c < 4; ++c) {
          const Floats value = pixels[c] * unit;
          if (c < channels) store_whole(to + c * plane, crop.flip ? shuffle<Reverse>(value, value) : value);
        }
      });
    }
  };
  with_type(job.source.array, [&](auto* data) { with_layout(source, data, copy_rows); });
  return {{copy, Dtype::kFloat32}, 1, channels, height, width, 0, plane, pitch, 1};
}

inline void views(const Views& job, const Inverse& inverse, int64_t image, Scratch& scratch) {
  const Tiling tiling(job.original);
  bool scattered = false;
  for_each_group(job.source.channels, [&](int64_t first, int count) {
    const Images planes = copy_crop(job, {job.source, image, first, count}, scratch.planes);
    // Before the warp, which only takes means, so that one pass serves both views.
    Quad fill{};
    for (int c = 0; c < count; ++c) {
      const float mean = load_float(job.mean, first + c), gain = 1 / load_float(job.std, first + c);
      float* const plane = static_cast<float*>(planes.array.data) + c * planes.channel_stride;
      for (int64_t i = 0; i < planes.channel_stride; i += kLanes)
        store_whole(plane + i, (load_whole<Floats>(plane + i) - mean) * gain);
      fill[c] = (float(job.fill) - mean) * gain;
    }
    const Warp warp{planes, {}, {}, {}, kViewSampling, false};
    const Channels crop{warp.source, 0, 0, count};
    const Channels original{job.original, image, first, count},
        transformed{job.transformed, image, first, count};

    for (int64_t index = 0; index < tiling.count && !scattered; ++index) {
      const Tile tile = tiling(0, index);
      if (job.transformed.array.data) {
        const Locator locator(warp, inverse, tile);
        scattered = !locator.pays_for(tile);
        if (scattered) break;
        warp_channels(locator, crop, transformed, fill, tile, {original, tile, tile.height}, scratch);
      }
      for_each_band(tile, [&](Band& band) { band.read(crop), band.write(original); });
    }
  });
  if (scattered) scalar::kKernels.views(job, inverse, image, scratch);
}

}  // namespace aet::cpu::AET_SET
