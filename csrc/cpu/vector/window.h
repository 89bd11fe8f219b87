// The part of the source that one tile of the destination reads, copied to float32 with its channels
// interleaved and a border of fill. In that copy a pair of taps is one load, with no test of its bounds.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vector/pixels.h"
#include "math/cubic.h"

namespace aet::cpu::AET_SET {

// Source columns or rows `first` to `last`. They reach at most `margin` past the image on each side.
struct Span {
  int first, last;

  AET_INLINE int size() const { return last - first + 1; }

  // For coordinates between `low` and `high` before padding.
  static AET_INLINE Span covering(double low, double high, int64_t side, Padding padding, int margin) {
    const double end = double(side - 1);
    if (padding == Padding::kReflection) {
      const double reflected_low = 2 * end - high;
      high = larger(high, -low), low = smaller(low, reflected_low);
    }
    return {int(clamp(low, 0.0, end)) - margin, int(clamp(high + 1, 0.0, end)) + margin};
  }
};

struct Window {
  Span x, y;
  int pitch;  // In pixels: an odd number of cache lines, so that a column spreads over the cache's sets.

  // The margin holds the outer taps, and a pixel to spare for the rounding of float32 coordinates. Outside
  // the image, it has room for a pixel whose every tap is the fill.
  Window(const Warp& job, const Map<float>& map, const Tile& tile)
      : Window(job, map, tile, job.sampling.mode == Mode::kBicubic ? 3 : 2) {}

  // A homography takes a rectangle into the hull of its corners, unless the horizon crosses it.
  Window(const Warp& job, const Map<float>& map, const Tile& tile, int margin) {
    double low[2] = {HUGE_VAL, HUGE_VAL}, high[2] = {-HUGE_VAL, -HUGE_VAL};
    int above = 0, below = 0;
    const float* m = map.m;
    for (int corner = 0; corner < 4; ++corner) {
      const double u = double(tile.left + (corner & 1) * (tile.width - 1));
      const double v = double(tile.top + (corner >> 1) * (tile.height - 1));
      const double divisor = m[6] * u + m[7] * v + m[8];
      const double clear = 0.01 * (std::fabs(m[6] * u) + std::fabs(m[7] * v) + std::fabs(double(m[8])));
      for (int axis = 0; axis < 2; ++axis) {
        const double coordinate = (m[3 * axis] * u + m[3 * axis + 1] * v + m[3 * axis + 2]) / divisor;
        low[axis] = smaller(low[axis], coordinate), high[axis] = larger(high[axis], coordinate);
        if (coordinate - coordinate == 0) above += divisor > clear, below += divisor < -clear;
      }
    }
    if (above != 8 && below != 8) low[0] = low[1] = -HUGE_VAL, high[0] = high[1] = HUGE_VAL;
    x = Span::covering(low[0], high[0], job.source.width, job.sampling.padding, margin);
    y = Span::covering(low[1], high[1], job.source.height, job.sampling.padding, margin);
    pitch = (x.size() + 3) / 4 * 4 | 4;
  }

  // Copying does not pay when a few destination pixels are scattered over a large source.
  AET_INLINE bool pays_for(const Tile& tile, int taps) const {
    return int64_t(pitch) * y.size() <= taps * taps * 4 * tile.height * tile.width + 4096;
  }

  // Memory for the copy, with `depth` floats a pixel: its upper left pixel. Column 0 of the image is aligned
  // if it follows a border, and a whole vector of pixels may be written or read at the end of any row.
  AET_INLINE float* allocate(Buffer& buffer, int depth) const {
    const int lead = x.first < 0 ? 16 + x.first * depth : 0;
    return buffer.floats(lead + floats(depth)) + lead;
  }

  AET_INLINE int floats(int depth) const { return (pitch * y.size() + kLanes) * depth; }

  AET_INLINE int index(int row, int column) const { return (row - y.first) * pitch + column - x.first; }

  // The part that lies within the image.
  AET_INLINE Tile within(const Images& images, int64_t image) const {
    const int64_t top = larger(y.first, 0), left = larger(x.first, 0);
    return {image, top, left, smaller<int64_t>(y.last + 1, images.height) - top,
            smaller<int64_t>(x.last + 1, images.width) - left};
  }

  // Calls `visit(index, origin)` for each pixel outside the image, with the index of the pixel that it
  // repeats, or -1 for the fill.
  template <class Visit>
  AET_INLINE void for_each_outside(const Images& images, Padding padding, const Visit& visit) const {
    const int height = int(images.height), width = int(images.width);
    for (int row = y.first; row <= y.last; ++row) {
      const int from = padded(row, height, padding);
      const auto stretch = [&](int first, int last) AET_LAMBDA {
        for (int column = first; column <= last; ++column) {
          visit(index(row, column),
                padding == Padding::kFill ? -1 : index(from, padded(column, width, padding)));
        }
      };
      const bool within = 0 <= row && row < height;
      stretch(x.first, within ? -1 : x.last);
      if (within) stretch(width, x.last);
    }
  }
};

// With two taps, a padded position gives the border no weight, so the fill serves for every padding.
template <int kDepth>
AET_INLINE void fill_sides(const Window& window, int width, Quad fill, float* copy) {
  const auto draw = [&](int first, int last) AET_LAMBDA {
    for (int x = first; x <= last; ++x) {
      float* pixel = copy + kDepth * (x - window.x.first);
      for (int rows = window.y.size(), step = kDepth * window.pitch; rows > 0; --rows, pixel += step)
        std::memcpy(pixel, &fill, kDepth * sizeof(float));
    }
  };
  draw(window.x.first, -1), draw(width, window.x.last);
}

// A pixel is one float if kChannels is 1, and otherwise four.
template <int kChannels>
const float* copy_window(const Window& given, const Channels& group, Quad fill, Sampling sampling,
                         Scratch& scratch) {
  constexpr int kDepth = kChannels == 1 ? 1 : 4;
  const Window window = given;
  float* const copy = window.allocate(scratch.source, kDepth);
  const Tile inner = window.within(group.images, group.image);
  const int top = int(inner.top), left = int(inner.left), end = top + int(inner.height),
            width = int(inner.width);

  with_pixels(group.known<kChannels>(), [&](const auto source) AET_LAMBDA {
    float* row = copy + kDepth * window.index(top, left);
    for (int y = top; y < end; ++y, row += kDepth * window.pitch) {
      for_each_run(width, [&](int x, int count) AET_LAMBDA {
        Pixels pixels;
        source.read(y, left + x, count, pixels);
        if constexpr (kDepth == 4) interleave<4>(pixels);
        AET_UNROLL
        for (int i = 0; i < kDepth; ++i) store_whole(row + kDepth * x + i * kLanes, pixels[i]);
      });
    }
  });

  // After the rows, whose last vectors run over.
  if (sampling.mode == Mode::kBicubic) {
    window.for_each_outside(group.images, sampling.padding, [&](int index, int origin) AET_LAMBDA {
      const void* from = origin < 0 ? static_cast<const void*>(&fill) : copy + kDepth * origin;
      std::memcpy(copy + kDepth * index, from, kDepth * sizeof(float));
    });
    return copy;
  }
  const auto fill_rows = [&](int first, int past) AET_LAMBDA {
    for (int i = window.index(first, window.x.first); i < window.index(past, window.x.first); ++i)
      std::memcpy(copy + kDepth * i, &fill, kDepth * sizeof(float));
  };
  fill_rows(window.y.first, top), fill_rows(end, window.y.last + 1);
  fill_sides<kDepth>(window, int(group.images.width), fill, copy);
  return copy;
}

inline Quad fill_of(const Fill& fill, const Channels& group) {
  Quad values{};
  for (int c = 0; c < group.count; ++c) {
    values[c] = fill.each.data ? load_float(fill.each, group.first + c) : float(fill.all);
  }
  return values;
}

// Where a vector of destination pixels falls in the window.
struct Lookup {
  alignas(Floats) int32_t offsets[kLanes];  // Of the upper left taps, in floats.
  Floats tx, ty;
  Ints inside;
};

struct Locator {
  Map<float> map;
  float width, height;
  Sampling sampling;
  Window window;

  AET_INLINE Locator(const Warp& job, const Inverse& inverse, const Tile& tile)
      : map(inverse.rounded<float>()),
        width(float(job.source.width)),
        height(float(job.source.height)),
        sampling(job.sampling),
        window(job, map, tile) {}

  template <int kTaps>
  AET_INLINE Position<Floats> position(Floats u, Floats v) const {
    return locate<kTaps>(map, u, v, width, height, sampling);
  }

  AET_INLINE bool pays_for(const Tile& tile) const {
    return window.pays_for(tile, sampling.mode == Mode::kBicubic ? 4 : 2);
  }

  AET_INLINE Position<Floats> unpadded_position(Floats u, Floats v) const {
    return locate(map, u, v, width, height, {Mode::kBilinear, Padding::kFill, false});
  }

  // Clamped, so that a pixel outside the image still reads within the window.
  template <int kTaps>
  AET_INLINE void look_up(const Position<Floats>& at, int depth, Lookup& lookup) const {
    const Floats left = floor(at.x.value), top = floor(at.y.value);
    lookup.tx = at.x.value - left, lookup.ty = at.y.value - top, lookup.inside = at.inside;
    constexpr int kBefore = kTaps / 2 - 1;
    const Floats index = (top - float(window.y.first + kBefore)) * float(window.pitch) +
                         (left - float(window.x.first + kBefore));
    // Unsigned, so that one comparison bounds both sides.
    const Words whole = Words(to_ints(index));
    const Words last =
        Words{} + uint32_t(window.index(window.y.last - (kTaps - 1), window.x.last - (kTaps - 1)));
    store_whole(lookup.offsets, (whole < last ? whole : last) * uint32_t(depth));
  }
};

// The taps of pixels j, j + 4, j + 8..., one pixel to a quad.
AET_INLINE Taps<Floats> quad_taps(const float* copy, int pitch, const Lookup& lookup, int j) {
  Taps<Floats> taps;
  load_quad_pairs(copy, lookup.offsets + j, taps.upper_left, taps.upper_right);
  load_quad_pairs(copy + 4 * pitch, lookup.offsets + j, taps.lower_left, taps.lower_right);
  return taps;
}

// One row of bicubic taps. With a depth of 1, that of every pixel, and j is 0.
template <int kDepth>
AET_INLINE void load_cubic_row(const float* row, const Lookup& lookup, int j, Floats (&taps)[4]) {
  AET_UNROLL
  for (int i = 0; i < 4; i += 2) {
    if constexpr (kDepth == 1) {
      load_pairs(row + i, lookup.offsets, taps[i], taps[i + 1]);
    } else {
      load_quad_pairs(row + 4 * i, lookup.offsets + j, taps[i], taps[i + 1]);
    }
  }
}

// The weights of the same pixels.
AET_INLINE void repeat_in_quads(const Cubic<Floats>& cubic, Cubic<Floats> (&repeated)[4]) {
  Floats parts[4];
  repeat_in_quads(cubic.t, parts);
  AET_UNROLL
  for (int j = 0; j < 4; ++j) repeated[j].t = parts[j];
  AET_UNROLL
  for (int i = 0; i < 4; ++i) {
    repeat_in_quads(cubic.weights[i], parts);
    AET_UNROLL
    for (int j = 0; j < 4; ++j) repeated[j].weights[i] = parts[j];
  }
}

}  // namespace aet::cpu::AET_SET
