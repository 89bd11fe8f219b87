// The warp of one tile.
#pragma once

#include "cpu/vector/across.h"
#include "cpu/vector/antialias.h"
#include "cpu/vector/band.h"
#include "cpu/vector/bilinear.h"
#include "cpu/vector/prefetch.h"
#include "cpu/vector/window.h"
#if AET_LANES == 8
#include "cpu/vector/fixed_point.h"
#endif

namespace aet::cpu::AET_SET {

template <int kDepth, bool kMayBeZero>
AET_INLINE Floats sample_cubic(const float* copy, int pitch, const Lookup& lookup, int j,
                               const Cubic<Floats>& across, const Cubic<Floats>& down) {
  Floats taps[4], rows[4];
  AET_UNROLL
  for (int row = 0; row < 4; ++row) {
    load_cubic_row<kDepth>(copy + kDepth * pitch * row, lookup, j, taps);
    rows[row] = across.blend<kMayBeZero>(taps);
  }
  return down.blend<kMayBeZero>(rows);
}

template <int kDepth, bool kMayBeZero>
AET_INLINE void sample_cubic(const float* copy, int pitch, const Lookup& lookup, Pixels& pixels) {
  if constexpr (kDepth == 1) {
    pixels[0] = sample_cubic<1, kMayBeZero>(copy, pitch, lookup, 0, Cubic<Floats>::at(lookup.tx),
                                            Cubic<Floats>::at(lookup.ty));
  } else if constexpr (kLanes == 8) {
    // A pair of taps fills a vector, so rows are blended as they are loaded.
    Cubic<Floats> across[4];
    repeat_in_quads(Cubic<Floats>::at(lookup.tx), across);
    const Cubic<Floats> down = Cubic<Floats>::at(lookup.ty);
    for (int j = 0; j < 4; ++j) {
      Floats pairs[2][2], columns[4];
      AET_UNROLL
      for (int k = 0; k < 4; ++k) {
        const int i = j + k / 2 * 4;
        const float* const first = copy + lookup.offsets[i] + k % 2 * 8;
        Floats taps[4];
        Cubic<Floats> one{splat(down.t[i]), {}};
        AET_UNROLL
        for (int row = 0; row < 4; ++row)
          taps[row] = load_whole<Floats>(first + int64_t(pitch) * 4 * row),
          one.weights[row] = splat(down.weights[row][i]);
        pairs[k % 2][k / 2] = one.blend<kMayBeZero>(taps);
      }
      AET_UNROLL
      for (int k = 0; k < 2; ++k) {
        columns[2 * k] = shuffle<Halves<0>>(pairs[k][0], pairs[k][1]);
        columns[2 * k + 1] = shuffle<Halves<1>>(pairs[k][0], pairs[k][1]);
      }
      pixels[j] = across[j].blend<kMayBeZero>(columns);
    }
    transpose_quads(pixels);
  } else {
    Cubic<Floats> across[4], down[4];
    repeat_in_quads(Cubic<Floats>::at(lookup.tx), across);
    repeat_in_quads(Cubic<Floats>::at(lookup.ty), down);
    for (int j = 0; j < 4; ++j)
      pixels[j] = sample_cubic<4, kMayBeZero>(copy, pitch, lookup, j, across[j], down[j]);
    transpose_quads(pixels);
  }
}

// Two passes, so that no load of a tap waits for a division.
template <int kDepth>
void sample_cubic_band(const Locator& given_locator, const float* copy, Quad fill, Band& band,
                       Prefetcher& upcoming) {
  const Locator locator = given_locator;
  Lookup lookups[Band::kVectors];
  const auto look_up = [&](Padding padding) AET_LAMBDA {
    band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
      const auto at =
          locate<4>(locator.map, u, v, locator.width, locator.height, {Mode::kBicubic, padding, false});
      locator.look_up<4>(at, kDepth, lookups[index]);
    });
  };
  // The commonest case gets a loop with no tests in it.
  locator.sampling.padding == Padding::kFill ? look_up(Padding::kFill) : look_up(locator.sampling.padding);

  const int pitch = locator.window.pitch, vectors = band.vectors();
  for (int index = 0, row_end = 0; index < vectors; ++index) {
    if (index == row_end) upcoming.step(), row_end += band.across;
    const Lookup& lookup = lookups[index];
    Pixels pixels = {};
    // A pixel outside the image has no weights either, so one test finds both.
    if (!any_zero(lookup.tx * lookup.ty)) {
      sample_cubic<kDepth, false>(copy, pitch, lookup, pixels);
    } else {
      if (any(lookup.inside)) sample_cubic<kDepth, true>(copy, pitch, lookup, pixels);
      AET_UNROLL
      for (int c = 0; c < kDepth; ++c) pixels[c] = lookup.inside < 0 ? pixels[c] : splat(fill[c]);
    }
    AET_UNROLL
    for (int c = 0; c < kDepth; ++c) band.pixels[index][c] = pixels[c];
  }
}

// How a group of channels is copied into its window, and sampled from there.
struct Sampler {
  decltype(&copy_window<1>) copy;
  decltype(&sample_cubic_band<1>) sample;
  // Of a whole tile, with no band between, if the destination allows it.
  void (*write)(const Locator&, const float* copy, Quad fill, const Tile&, const Channels&, Prefetcher&);

  template <class Packing, class T>
  static Sampler of(const Channels& to) {
    const Images& images = to.images;
    const bool interleaved = to.count == 3 && images.column_stride == 3 && images.channel_stride == 1;
    const bool direct = images.array.dtype == (sizeof(T) == 1 ? Dtype::kUint8 : Dtype::kFloat32) &&
                        (images.column_stride == 1 || interleaved) && to.count == Packing::kChannels;
    return {Packing::copy, sample_band<Packing>, direct ? sample_tile<Packing, T> : nullptr};
  }

  static Sampler choose(const Channels& source, const Channels& to, Mode mode, Quad fill) {
    const int count = source.count;
    if (mode == Mode::kBicubic) {
      if (count == 1) return {copy_window<1>, sample_cubic_band<1>, nullptr};
      return {count == 3 ? copy_window<3> : copy_window<4>, sample_cubic_band<4>, nullptr};
    }
    bool bytes = source.images.array.dtype == Dtype::kUint8;
    if (count == 1) return bytes ? of<Stacked<1>, uint8_t>(to) : of<Stacked<1>, float>(to);
    for (int c = 0; c < count; ++c) bytes &= fill[c] == narrow<uint8_t>(fill[c]);
    if (bytes) return count == 3 ? of<Stacked<3>, uint8_t>(to) : of<Stacked<4>, float>(to);
    return count == 3 ? of<Quads<3>, float>(to) : of<Quads<4>, float>(to);
  }
};

inline void warp_channels(const Locator& locator, const Channels& source, const Channels& destination,
                          Quad fill, const Tile& tile, Prefetcher upcoming, Scratch& scratch) {
  const Sampler sampler = Sampler::choose(source, destination, locator.sampling.mode, fill);
  const float* copy = sampler.copy(locator.window, source, fill, locator.sampling, scratch);
  if (sampler.write) return sampler.write(locator, copy, fill, tile, destination, upcoming);
  for_each_band(tile, [&](Band& band) {
    Prefetcher(destination, band.area(), 1).step();
    sampler.sample(locator, copy, fill, band, upcoming);
    band.write(destination);
  });
}

// For the window that will be copied after that of this group of channels.
inline Prefetcher upcoming_window(const Warp& job, const Channels& now, const Window& window,
                                  const Task* next, int64_t steps) {
  const Images& source = job.source;
  const auto group = [&](int64_t image, int64_t first) {
    return Channels{source, image, first, int(smaller<int64_t>(kChannelGroup, source.channels - first))};
  };
  if (now.first + now.count < source.channels)
    return {group(now.image, now.first + now.count), window.within(source, now.image), steps};
  if (!next) return {};
  const Window coming(job, next->inverse.rounded<float>(), next->tile);
  return {group(next->tile.image, 0), coming.within(source, next->tile.image), steps};
}

inline void warp_antialiased(const Warp& job, const Task& task, const Locator& locator,
                             const Shrinking& shrinking, Scratch& scratch) {
  const Tile& tile = task.tile;
  // The filter reads all of the window anyway, so a copy pays for as long as float32 can count its pixels.
  if (!shrinking.filter_alone && int64_t(locator.window.pitch) * locator.window.y.size() > 1 << 24) {
    return scalar::kKernels.warp(job, task, nullptr, scratch);
  }
  const Window reached(job, locator.map, tile, shrinking.reach());
  for_each_group(job.source.channels, [&](int64_t first, int count) {
    const Channels source{job.source, tile.image, first, count},
        destination{job.destination, tile.image, first, count};
    const Planes planes = planes_of(job, source, reached, scratch.planes, false);
    const auto filter = count == 1 ? filter_band<1> : count == 4 ? filter_band<4> : filter_band<3>;
    const bool plain = !shrinking.filter_alone;
    const Sampler sampler = Sampler::choose(source, destination, job.sampling.mode, planes.fill);
    const float* copy =
        plain ? sampler.copy(locator.window, source, planes.fill, job.sampling, scratch) : nullptr;
    Prefetcher none;
    // In narrow strips, so that the taps of the row above stay in the cache however the picture is turned.
    for_each_strip(tile, 16, [&](const Tile& strip) {
      for_each_band(strip, [&](Band& band) {
        if (plain) sampler.sample(locator, copy, planes.fill, band, none);
        filter(locator, planes, band);
        band.write(destination);
      });
    });
  });
}

inline void warp(const Warp& job, const Task& task, const Task* next, Scratch& scratch) {
  const Tile& tile = task.tile;
  if (job.across_channels()) return warp_across(job, task, scratch);
  const Locator locator(job, task.inverse, tile);
  if (job.sampling.antialias) {
    const Shrinking shrinking(locator, tile);
    if (shrinking.anywhere()) return warp_antialiased(job, task, locator, shrinking, scratch);
  }
  if (!locator.pays_for(tile)) return scalar::kKernels.warp(job, task, next, scratch);
#if AET_LANES == 8
  const Channels colours{job.source, tile.image, 0, int(smaller<int64_t>(job.source.channels, 3))};
  if (const Quad fill = fill_of(job.fill, colours); fixed_point::serves(job, locator.window, fill)) {
    Prefetcher upcoming = upcoming_window(job, colours, locator.window, next, tile.height);
    return fixed_point::warp(locator, colours, {job.destination, tile.image, 0, 3}, fill, tile, upcoming,
                             scratch);
  }
#endif
  for_each_group(job.source.channels, [&](int64_t first, int count) {
    const Channels source{job.source, tile.image, first, count},
        destination{job.destination, tile.image, first, count};
    warp_channels(locator, source, destination, fill_of(job.fill, source), tile,
                  upcoming_window(job, source, locator.window, next, tile.height), scratch);
  });
}

}  // namespace aet::cpu::AET_SET
