// The bilinear and nearest warp of channels-last images with many channels, forward and backward. The lanes
// are channels of one pixel, so every tap is read where it lies.
#pragma once

#include "cpu/vector/prefetch.h"
#include "cpu/vector/window.h"

namespace aet::cpu::AET_SET {

constexpr int kAhead = 512;  // How many elements ahead to prefetch along a row.

// Of the upper left taps.
AET_INLINE Ints offsets(const Position<Floats>& at, const Images& images) {
  return to_ints(floor(at.y.value)) * int(images.row_stride) +
         to_ints(floor(at.x.value)) * int(images.column_stride);
}

// A vector of destination pixels, found together and then taken one by one.
struct Footprints {
  Position<Floats> at;
  Position<Floats> coming;  // Two rows down, to prefetch: the processor cannot foresee a slanted walk.
  Floats tx, ty;
  Ints corner;
  Ints within;  // Bit i says that tap i, in the order of Taps, lies within the image.

  AET_INLINE void find(const Warp& job, const Map<float>& map, Floats u, Floats v) {
    const Images& source = job.source;
    const float width = float(source.width), height = float(source.height);
    at = locate(map, u, v, width, height, job.sampling);
    // From another column too: a product that both shared might not be fused as it is in the planar warp.
    coming = locate(map, u + 1, v + 2, width, height, job.sampling);
    const Floats left = floor(at.x.value), top = floor(at.y.value);
    tx = at.x.value - left, ty = at.y.value - top;
    corner = offsets(at, source);
    const Ints columns = ((left >= 0) & 5) | ((left + 1 < width) & 10);
    within = at.inside & columns & (((top >= 0) & 3) | ((top + 1 < height) & 12));
  }

  // The same bits, for the taps that also have a weight.
  AET_INLINE Ints weighted() const { return within & ((tx != 0) | 5) & ((ty != 0) | 3); }
};

// One image, as its pixels' channels.
template <class T>
struct Interleaved {
  T* data;
  int64_t right, down;

  AET_INLINE Interleaved(T*, const Images& images, int64_t image)
      : data(static_cast<T*>(images.image(image).data)),
        right(images.column_stride),
        down(images.row_stride) {}

  AET_INLINE T* pixel(int64_t y, int64_t x) const { return data + y * down + x * right; }
  AET_INLINE T* tap(int64_t corner, int tap) const {
    return data + (corner + tap % 2 * right + tap / 2 * down);
  }

  // The taps that are not in `wanted` are the fill.
  AET_INLINE Taps<Floats> read(int64_t corner, int wanted, const float* fills, int channel, int count) const {
    const auto one = [&](int i) AET_LAMBDA {
      return wanted >> i & 1 ? load(tap(corner, i) + channel, count) : load_whole<Floats>(fills + channel);
    };
    return {one(0), one(1), one(2), one(3)};
  }
};

// A whole vector may be read from any channel on.
inline const float* fills_of(const Warp& job, Buffer& buffer) {
  const int64_t channels = job.source.channels;
  float* const fills = buffer.floats(channels + kLanes);
  for (int64_t c = 0; c < channels + kLanes; ++c)
    fills[c] = c >= channels ? 0 : job.fill.each.data ? load_float(job.fill.each, c) : float(job.fill.all);
  return fills;
}

// Calls `visit(footprints, y, x, count)` for each vector of the tile. A row is found before any of it is
// visited, so that no load waits for a division.
template <class Visit>
AET_INLINE void for_each_footprints(const Warp& job, const Map<float>& map, const Tile& tile,
                                    const Visit& visit) {
  Footprints row[kLargestTile / kLanes];
  const int left = int(tile.left), width = int(tile.width);
  for (int y = int(tile.top); y < tile.top + tile.height; ++y) {
    for (int x = 0; x < width; x += kLanes)
      row[x / kLanes].find(job, map, to_floats(lane_numbers() + (left + x)), splat(float(y)));
    for (int x = 0; x < width; x += kLanes) visit(row[x / kLanes], y, left + x, smaller(kLanes, width - x));
  }
}

template <class T>
void warp_across(T* type, const Warp& job, const Task& task, const float* fills) {
  const Tile& tile = task.tile;
  const Interleaved<T> source(type, job.source, tile.image), result(type, job.destination, tile.image);
  const int channels = int(job.source.channels);
  const auto sample = [&](const Footprints& feet, int y, int x, int pixels) AET_LAMBDA {
    const Ints weighted = feet.weighted(), coming = offsets(feet.coming, job.source);
    for (int i = 0; i < pixels; ++i) {
      T* const to = result.pixel(y, x + i);
      const int64_t corner = feet.corner[i], ahead = coming[i];
      const Floats tx = splat(feet.tx[i]), ty = splat(feet.ty[i]);
      const auto write = [&](const auto& value) AET_LAMBDA {
        for_each_run(channels, [&](int c, int count) AET_LAMBDA {
          prefetch<2>(source.data + c, ahead), prefetch<2>(to + c, kAhead);
          store(to + c, count, value(c, count));
        });
      };
      if (const int taps = weighted[i]; taps == 15) {
        write([&](int c, int count) AET_LAMBDA {
          return source.read(corner, 15, fills, c, count).template value<false>(tx, ty);
        });
      } else if (taps == 0) {
        write([&](int c, int) AET_LAMBDA { return load_whole<Floats>(fills + c); });
      } else {
        write([&](int c, int count)
                  AET_LAMBDA { return source.read(corner, taps, fills, c, count).value(tx, ty); });
      }
    }
  };
  for_each_footprints(job, task.inverse.rounded<float>(), tile, sample);
}

inline void warp_across(const Warp& job, const Task& task, Scratch& scratch) {
  const float* const fills = fills_of(job, scratch.row);
  with_pixel_type(job.source.array, [&](auto* type) { warp_across(type, job, task, fills); });
}

template <class T>
void backward_across(T* type, const WarpBackward& job, const Map<float>& map, const Tile& tile,
                     const float* fills, Sums<9>& grad_map) {
  const Interleaved<T> source(type, job.warp.source, tile.image),
      incoming(type, job.warp.destination, tile.image);
  const Interleaved<float> sums(nullptr, job.grad_source, tile.image);
  const bool for_source = job.grad_source.array.data, for_map = job.grad_matrices.data;
  const int channels = int(job.warp.source.channels);
  Floats lanes[9] = {};
  for_each_footprints(job.warp, map, tile, [&](Footprints& feet, int y, int x, int pixels) AET_LAMBDA {
    const Ints weighted = feet.weighted(), corners = offsets(feet.at, job.grad_source);
    const Ints coming_sums = offsets(feet.coming, job.grad_source),
               coming_taps = offsets(feet.coming, job.warp.source);
    const Taps<Floats> weights = spread(splat(1), feet.tx, feet.ty);
    Floats along_x[kLanes], along_y[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      along_x[i] = along_y[i] = Floats{};
      if (i >= pixels || !feet.at.inside[i]) continue;
      const T* const grads = incoming.pixel(y, x + i);
      const auto scatter = [&](int taps) AET_LAMBDA {
        const int64_t corner = corners[i], ahead = coming_sums[i];
        const Floats each[4] = {splat(weights.upper_left[i]), splat(weights.upper_right[i]),
                                splat(weights.lower_left[i]), splat(weights.lower_right[i])};
        for_each_run(channels, [&](int c, int count) AET_LAMBDA {
          prefetch<2>(sums.data + c, ahead), prefetch<2>(grads + c, kAhead);
          const Floats grad = load(grads + c, count);
          AET_UNROLL
          for (int tap = 0; tap < 4; ++tap) {
            if (!(taps >> tap & 1)) continue;
            float* const to = sums.tap(corner, tap) + c;
            store(to, count, load(to, count) + each[tap] * grad);
          }
        });
      };
      const auto gather = [&](int taps) AET_LAMBDA {
        const int64_t corner = feet.corner[i], ahead = coming_taps[i];
        const Floats tx = splat(feet.tx[i]), ty = splat(feet.ty[i]);
        Floats by_x{}, by_y{};
        for_each_run(channels, [&](int c, int count) AET_LAMBDA {
          prefetch<2>(source.data + c, ahead), prefetch<2>(grads + c, kAhead);
          const Floats grad = load(grads + c, count);
          const Taps<Floats> read = source.read(corner, taps, fills, c, count);
          by_x += grad * read.along_x(ty), by_y += grad * read.along_y(tx);
        });
        along_x[i] = by_x, along_y[i] = by_y;
      };
      if (for_source) weighted[i] == 15 ? scatter(15) : scatter(weighted[i]);
      if (for_map) feet.within[i] == 15 ? gather(15) : gather(feet.within[i]);
    }
    if (!for_map) return;
    feet.at.inside &= lane_numbers() < pixels;
    add_map_gradient(feet.at, to_floats(lane_numbers() + x), splat(float(y)), sum_each(along_x),
                     sum_each(along_y), lanes);
    // At the end of each row, which keeps the chains of float32 additions short.
    if (x + pixels < tile.left + tile.width) return;
    for (int i = 0; i < 9; ++i) grad_map.value[i] += sum_of_lanes(std::exchange(lanes[i], Floats{}));
  });
}

inline void backward_across(const WarpBackward& job, const Inverse& inverse, const Tile& tile,
                            Scratch& scratch, Sums<9>& grad_map) {
  const float* const fills = fills_of(job.warp, scratch.row);
  with_type(job.warp.source.array,
            [&](auto* type) { backward_across(type, job, inverse.rounded<float>(), tile, fills, grad_map); });
}

}  // namespace aet::cpu::AET_SET
