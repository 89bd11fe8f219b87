// The antialiasing filter on a band. Filters are made a vector of pixels at a time. Each is then applied with
// its lanes along the rows of the source, which float32 planes give without a copy.
#pragma once

#include "cpu/vector/band.h"
#include "cpu/vector/window.h"
#include "math/area_filter.h"

namespace aet::cpu::AET_SET {

// How much the pixels of a tile shrink.
struct Shrinking {
  float most = 0;
  bool filter_alone = true;  // Whether no pixel needs a plain sample too.

  Shrinking(const Locator& locator, Tile tile) {
    if (locator.map.m[6] == 0 && locator.map.m[7] == 0) tile.height = tile.width = 1;
    const float end = float(tile.left + tile.width - 1);
    Floats greatest{};
    Ints plain{};
    for (int v = int(tile.top); v < tile.top + tile.height; ++v) {
      for (int left = int(tile.left); left < tile.left + tile.width; left += kLanes) {
        const Floats u = at_most(to_floats(lane_numbers() + left), splat(end));
        const auto at = locator.unpadded_position(u, splat(float(v)));
        const Floats longest = Stretch<Floats>(jacobian(locator.map, at)).longest();
        greatest = larger(greatest, longest);
        // With room for the rounding of `filter_band`, which finds these again.
        plain |= ~((longest > float(kFullShrinking + 0.01)) & (longest < float(kMostShrinking / 2)));
      }
    }
    for (int i = 0; i < kLanes; ++i) most = larger(most, greatest[i]);
    filter_alone = !any(plain);
  }

  AET_INLINE bool anywhere() const { return most > float(kLeastShrinking); }
  AET_INLINE int reach() const { return int(smaller(most, float(kLongestSide))) + 2; }
};

// Up to four channels in float32, over a part of the image that holds every tap of a tile.
struct Planes {
  const float*
      origin[kChannelGroup];  // Of row `y.first` and column `x.first`. An absent channel repeats one.
  int row_stride;
  Span x, y;
  int width, height;  // Of the whole image.
  Padding padding;
  Quad fill;
};

inline Planes planes_of(const Warp& job, const Channels& group, const Window& window, Buffer& buffer) {
  const Images& images = group.images;
  const int width = int(images.width), height = int(images.height);
  Planes planes{{},     int(images.row_stride), {0, width - 1},          {0, height - 1}, width,
                height, job.sampling.padding,   fill_of(job.fill, group)};
  const float* first = static_cast<const float*>(images.image(group.image).data);
  int64_t channel_stride = images.channel_stride;
  if (images.array.dtype == Dtype::kFloat32 && images.column_stride == 1) {
    first += group.first * channel_stride;
  } else {
    const Tile part = window.within(images, group.image);
    planes.x = {int(part.left), int(part.left + part.width - 1)};
    planes.y = {int(part.top), int(part.top + part.height - 1)};
    planes.row_stride = int(divide_up(part.width, 16) | 1) * 16;
    channel_stride = planes.row_stride * part.height;
    float* const copy = buffer.floats(group.count * channel_stride);
    first = copy;
    for_each_strip(part, kLargestTile, [&](const Tile& strip) {
      for_each_band(strip, [&](Band& band) {
        band.read(group);
        for (int c = 0; c < group.count; ++c) {
          float* row =
              copy + c * channel_stride + (band.top - part.top) * planes.row_stride + band.left - part.left;
          for (int y = 0, index = 0; y < band.height; ++y, row += planes.row_stride) {
            for (int x = 0; x < band.across; ++x) store_whole(row + x * kLanes, band.pixels[index++][c]);
          }
        }
      });
    });
  }
  for (int c = 0; c < kChannelGroup; ++c)
    planes.origin[c] = first + smaller(c, group.count - 1) * channel_stride;
  return planes;
}

// A vector of taps of one pixel's filter, which moves down a row at a time, and their sums so far.
template <int kChannels>
struct TapRows {
  Trapezoid<Floats> a, b;
  Floats s{}, t{}, total{}, sums[kChannels] = {};

  AET_INLINE void start(Floats dx, Floats dy) { s = a.distance(dx, dy), t = b.distance(dx, dy); }

  template <class Read>
  AET_INLINE void add(const Read& read) {
    const Floats weight = a.height(s) * b.height(t);
    s += a.y, t += b.y, total += weight;
    // Selected, since a tap with no weight may be NaN.
    AET_UNROLL
    for (int c = 0; c < kChannels; ++c) sums[c] = add_product_where_positive(sums[c], weight, read(c));
  }
};

// For taps from column `left` on, some of which lie outside the image. Padded, they still lie within one
// vector's width of each other.
template <int kChannels>
AET_INLINE void add_padded_rows(const Planes& planes, int left, int top, int bottom,
                                TapRows<kChannels>& taps) {
  const Ints given = lane_numbers() + left;
  const Ints filled = planes.padding == Padding::kFill ? (given < 0) | (given >= planes.width) : Ints{};
  Ints columns = given;
  int first = clamp(left, planes.x.first, planes.x.last);
  if (planes.padding == Padding::kReflection) {
    columns = to_ints(
        fold<2>(to_floats(given), float(planes.width), {Mode::kNearest, planes.padding, false}).value);
    first = planes.x.last;
    for (int i = 0; i < kLanes; ++i) first = smaller(first, larger(columns[i], planes.x.first));
  }
  const int count = smaller(kLanes, planes.x.last - first + 1);
  const Ints lanes = clamp(columns - first, Ints{}, Ints{} + (count - 1));
  for (int y = top; y <= bottom; ++y) {
    const int row = padded(y, planes.height, planes.padding);
    const int64_t offset =
        int64_t(clamp(row, planes.y.first, planes.y.last) - planes.y.first) * planes.row_stride + first -
        planes.x.first;
    const Ints outside = filled | (row >> 31);
    taps.add([&](int c) AET_LAMBDA {
      return outside < 0 ? splat(planes.fill[c]) : permute(load(planes.origin[c] + offset, count), lanes);
    });
  }
}

// Lane i of the result is the sum of the lanes of `vectors[i]`, which are scrambled.
AET_INLINE Floats sum_each(Floats (&vectors)[kLanes]) {
  AET_UNROLL
  for (int count = kLanes / 2; count > 0; count /= 2) {
    AET_UNROLL
    for (int i = 0; i < count; ++i) {
      const Floats first = vectors[2 * i], second = vectors[2 * i + 1];
      vectors[i] = shuffle<Unzip<0>>(first, second) + shuffle<Unzip<1>>(first, second);
    }
  }
  return vectors[0];
}

// The band holds plain samples wherever they have a share.
template <int kChannels>
void filter_band(const Locator& locator, const Planes& given, Band& band) {
  const Planes planes = given;
  const float end = float(band.left + band.width);
  band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
    const auto at = locator.unpadded_position(u, v);
    const Jacobian<Floats> slopes = jacobian(locator.map, at);
    const Stretch<Floats> stretch(slopes);
    const Floats share = stretch.share();
    Ints wanted = (share > 0) & (u < end);
    if (!any(wanted)) return;
    const auto filter = AreaFilter<Floats>::of(stretch);
    const TapRange<Floats> x(at.x.projected, filter.reach_x(), locator.width, planes.padding);
    const TapRange<Floats> y(at.y.projected, filter.reach_y(), locator.height, planes.padding);
    if (planes.padding == Padding::kFill) wanted &= x.touches(locator.width) & y.touches(locator.height);
    Ints lefts = to_ints(x.first);
    const Ints rights = to_ints(x.last), tops = to_ints(y.first), bottoms = to_ints(y.last);

    // Started early, at a multiple of the lanes, if the taps still fit one vector: a row is then one cache
    // line.
    const Ints past = (lefts - planes.x.first) & (kLanes - 1),
               early = rights - lefts + past < kLanes ? past : Ints{};
    const Floats offsets = x.offset - to_floats(early);
    lefts -= early;
    // From a pixel's taps to those of the pixel two rows down, which are fetched meanwhile.
    const Ints ahead = to_ints(clamp(round(2 * slopes.yv) * float(planes.row_stride) + 2 * slopes.xv,
                                     splat(-1e9), splat(1e9))) +
                       kLanes / 2;

    Floats sums[kChannels + 1][kLanes];
    for (int i = 0; i < kLanes; ++i) {
      const auto one = [&](const Trapezoid<Floats>& all) AET_LAMBDA {
        return Trapezoid<Floats>{splat(all.x[i]), splat(all.y[i]), splat(all.top[i])};
      };
      TapRows<kChannels> taps{one(filter.a), one(filter.b)};
      const int top = tops[i], bottom = bottoms[i];
      Floats dx = to_floats(lane_numbers()) + offsets[i];
      for (int left = lefts[i]; wanted[i] && left <= rights[i]; left += kLanes, dx += float(kLanes)) {
        taps.start(dx, splat(y.offset[i]));
        if (left < planes.x.first || left + kLanes - 1 > planes.x.last || top < planes.y.first ||
            bottom > planes.y.last) {
          add_padded_rows(planes, left, top, bottom, taps);
          continue;
        }
        int64_t offset = int64_t(top - planes.y.first) * planes.row_stride + left - planes.x.first;
        for (int row = top; row <= bottom; ++row, offset += planes.row_stride) {
          taps.add([&](int c) AET_LAMBDA {
            const float* const from = planes.origin[c] + offset;
            __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(from) + 4 * int64_t(ahead[i])), 0, 2);
            return load_whole<Floats>(from);
          });
        }
      }
      AET_UNROLL
      for (int c = 0; c < kChannels; ++c) sums[c][i] = taps.sums[c];
      sums[kChannels][i] = taps.total;
    }

    const Floats total = sum_each(sums[kChannels]);
    for (int c = 0; c < kChannels; ++c) {
      const Floats filtered = wanted < 0 ? sum_each(sums[c]) / total : splat(planes.fill[c]);
      Floats& pixels = band.pixels[index][c];
      pixels = share > 0 ? blend(filtered, pixels, 1 - share) : pixels;
    }
  });
}

}  // namespace aet::cpu::AET_SET
