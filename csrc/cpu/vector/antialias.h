// The antialiasing filter on a band. Filters are made a vector of pixels at a time. Each is then applied with
// its lanes along the rows of the source, which float32 planes give without a copy.
#pragma once

#include "cpu/vector/band.h"
#include "cpu/vector/prefetch.h"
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

  AET_INLINE int64_t offset(int row, int column) const {
    return int64_t(row - y.first) * row_stride + column - x.first;
  }
};

inline Planes planes_of(const Warp& job, const Channels& group, const Window& window, Buffer& buffer,
                        bool always_copy) {
  const Images& images = group.images;
  const int width = int(images.width), height = int(images.height);
  Planes planes{{},     int(images.row_stride), {0, width - 1},          {0, height - 1}, width,
                height, job.sampling.padding,   fill_of(job.fill, group)};
  const float* first = static_cast<const float*>(images.image(group.image).data);
  int64_t channel_stride = images.channel_stride;
  if (!always_copy && images.array.dtype == Dtype::kFloat32 && images.column_stride == 1) {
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

// Rows of taps from column `left` on, some of which lie outside the image. Padded, the taps of a row still
// lie within one vector's width of each other.
struct PaddedColumns {
  Ints filled, lanes;  // Which taps are the fill, and how far each of the others is from `first`.
  int first, count;

  AET_INLINE PaddedColumns(const Planes& planes, int left) {
    const Ints given = lane_numbers() + left;
    filled = planes.padding == Padding::kFill ? (given < 0) | (given >= planes.width) : Ints{};
    Ints columns = given;
    first = clamp(left, planes.x.first, planes.x.last);
    if (planes.padding == Padding::kReflection) {
      columns = to_ints(
          fold<2>(to_floats(given), float(planes.width), {Mode::kNearest, planes.padding, false}).value);
      first = planes.x.last;
      for (int i = 0; i < kLanes; ++i) first = smaller(first, larger(columns[i], planes.x.first));
    }
    count = smaller(kLanes, planes.x.last - first + 1);
    lanes = clamp(columns - first, Ints{}, Ints{} + (count - 1));
  }
};

// A vector of taps along a row. `read` gives a channel's, and `add` adds to planes that are laid out alike.
struct InnerTaps {
  const Planes& planes;
  int64_t offset;

  AET_INLINE Floats read(int c) const { return load_whole<Floats>(planes.origin[c] + offset); }
  AET_INLINE void add(float* plane, Floats weight, Floats x) const {
    store_whole(plane + offset, add_product_where_positive(load_whole<Floats>(plane + offset), weight, x));
  }
};

struct PaddedTaps {
  const Planes& planes;
  const PaddedColumns& columns;
  int64_t offset;
  Ints outside;

  AET_INLINE Floats read(int c) const {
    return outside < 0 ? splat(planes.fill[c])
                       : permute(load(planes.origin[c] + offset, columns.count), columns.lanes);
  }
  AET_INLINE void add(float* plane, Floats weight, Floats x) const {
    const Ints wanted = (weight > 0) & ~outside;
    if (!any(wanted)) return;
    const Floats shares = weight * x;
    for (int i = 0; i < kLanes; ++i) {
      if (wanted[i]) plane[offset + columns.lanes[i]] += shares[i];
    }
  }
};

// The filters of a vector of destination pixels.
struct Filters {
  Position<Floats> at;
  Jacobian<Floats> slopes;
  Floats share;
  Ints wanted;  // Those with a share, and a tap that is not the fill.
  AreaFilter<Floats> filter;
  Ints lefts, rights, tops, bottoms;
  Floats first_dx, first_dy;  // Of the upper left tap from the centre.

  // False if no pixel before column `end` has a share.
  AET_INLINE bool find(const Locator& locator, const Planes& planes, Floats u, Floats v, float end) {
    at = locator.unpadded_position(u, v);
    slopes = jacobian(locator.map, at);
    const Stretch<Floats> stretch(slopes);
    share = u < end ? stretch.share() : Floats{};
    wanted = share > 0;
    if (!any(wanted)) return false;
    filter = AreaFilter<Floats>::of(stretch);
    const TapRange<Floats> x(at.x.projected, filter.reach_x(), locator.width, planes.padding);
    const TapRange<Floats> y(at.y.projected, filter.reach_y(), locator.height, planes.padding);
    if (planes.padding == Padding::kFill) wanted &= x.touches(locator.width) & y.touches(locator.height);
    lefts = to_ints(x.first), rights = to_ints(x.last), tops = to_ints(y.first), bottoms = to_ints(y.last);

    // Started early, at a multiple of the lanes, if the taps still fit one vector: a row is then one cache
    // line.
    const Ints past = (lefts - planes.x.first) & (kLanes - 1),
               early = rights - lefts + past < kLanes ? past : Ints{};
    first_dx = x.offset - to_floats(early), first_dy = y.offset, lefts -= early;
    return true;
  }

  // Pixel i's, in every lane.
  AET_INLINE AreaFilter<Floats> of(int i) const {
    const auto one = [&](const Trapezoid<Floats>& all) AET_LAMBDA {
      return Trapezoid<Floats>{splat(all.x[i]), splat(all.y[i]), splat(all.top[i])};
    };
    return {one(filter.a), one(filter.b)};
  }

  // Calls `visit(taps, dx, dy, s, t)` for pixel i, with the taps' offsets from the centre and their distances
  // across the two trapezoids.
  template <class Visit>
  AET_INLINE void for_each_row(const Planes& planes, int i, const AreaFilter<Floats>& one,
                               const Visit& visit) const {
    const int top = tops[i], bottom = bottoms[i], right = rights[i];
    Floats dx = to_floats(lane_numbers()) + first_dx[i];
    for (int left = lefts[i]; left <= right; left += kLanes, dx += float(kLanes)) {
      Floats dy = splat(first_dy[i]), s = one.a.distance(dx, dy), t = one.b.distance(dx, dy);
      const auto step = [&](const auto& taps) AET_LAMBDA {
        visit(taps, dx, dy, s, t);
        dy += 1, s += one.a.y, t += one.b.y;
      };
      if (left >= planes.x.first && left + kLanes - 1 <= planes.x.last && top >= planes.y.first &&
          bottom <= planes.y.last) {
        int64_t offset = planes.offset(top, left);
        for (int y = top; y <= bottom; ++y, offset += planes.row_stride) step(InnerTaps{planes, offset});
        continue;
      }
      const PaddedColumns columns(planes, left);
      for (int y = top; y <= bottom; ++y) {
        const int row = padded(y, planes.height, planes.padding);
        step(PaddedTaps{planes, columns,
                        planes.offset(clamp(row, planes.y.first, planes.y.last), columns.first),
                        columns.filled | (row >> 31)});
      }
    }
  }

  // Gives the pixels' means, and returns the sums of their weights. With no channels it reads nothing.
  template <int kChannels>
  AET_INLINE Floats apply(const Planes& planes, Pixels& means) const {
    // From a pixel's taps to those of the pixel two rows down, which are fetched meanwhile.
    const Ints ahead = to_ints(clamp(round(2 * slopes.yv) * float(planes.row_stride) + 2 * slopes.xv,
                                     splat(-1e9), splat(1e9))) +
                       kLanes / 2;
    Floats all[kChannels + 1][kLanes];
    for (int i = 0; i < kLanes; ++i) {
      const AreaFilter<Floats> one = of(i);
      const int64_t lead = ahead[i];
      Floats sums[kChannels + 1] = {};
      const auto add = [&](const auto& taps, Floats, Floats, Floats s, Floats t) AET_LAMBDA {
        const Floats weight = one.a.height(s) * one.b.height(t);
        sums[kChannels] += weight;
        AET_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          prefetch<2>(planes.origin[c], taps.offset + lead);
          // Selected, since a tap with no weight may be NaN.
          sums[c] = add_product_where_positive(sums[c], weight, taps.read(c));
        }
      };
      if (wanted[i]) for_each_row(planes, i, one, add);
      AET_UNROLL
      for (int c = 0; c <= kChannels; ++c) all[c][i] = sums[c];
    }
    const Floats total = sum_each(all[kChannels]);
    for (int c = 0; c < kChannels; ++c)
      means[c] = wanted < 0 ? sum_each(all[c]) / total : splat(planes.fill[c]);
    return total;
  }
};

// The band holds plain samples wherever they have a share.
template <int kChannels>
void filter_band(const Locator& locator, const Planes& given, Band& band) {
  const Planes planes = given;
  band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
    Filters filters;
    if (!filters.find(locator, planes, u, v, float(band.left + band.width))) return;
    Pixels means, &pixels = band.pixels[index];
    filters.apply<kChannels>(planes, means);
    for (int c = 0; c < kChannels; ++c)
      pixels[c] = filters.share > 0 ? blend(means[c], pixels[c], 1 - filters.share) : pixels[c];
  });
}

}  // namespace aet::cpu::AET_SET
