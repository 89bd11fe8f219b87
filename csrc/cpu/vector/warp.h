// The warp of one tile.
#pragma once

#include "cpu/vector/antialias.h"
#include "cpu/vector/band.h"
#include "cpu/vector/prefetch.h"
#include "cpu/vector/window.h"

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

template <int kTaps, int kDepth, bool kMayBeZero>
AET_INLINE void sample_vector(const float* copy, int pitch, const Lookup& lookup, Pixels& pixels) {
  if constexpr (kTaps == 4 && kDepth == 1) {
    pixels[0] = sample_cubic<1, kMayBeZero>(copy, pitch, lookup, 0, Cubic<Floats>::at(lookup.tx),
                                            Cubic<Floats>::at(lookup.ty));
  } else if constexpr (kTaps == 4) {
    Cubic<Floats> across[4], down[4];
    repeat_in_quads(Cubic<Floats>::at(lookup.tx), across),
        repeat_in_quads(Cubic<Floats>::at(lookup.ty), down);
    for (int j = 0; j < 4; ++j)
      pixels[j] = sample_cubic<4, kMayBeZero>(copy, pitch, lookup, j, across[j], down[j]);
    transpose_quads(pixels);
  } else if constexpr (kDepth == 1) {
    Taps<Floats> taps;
    load_pairs(copy, lookup.offsets, taps.upper_left, taps.upper_right);
    load_pairs(copy + pitch, lookup.offsets, taps.lower_left, taps.lower_right);
    pixels[0] = taps.value<kMayBeZero>(lookup.tx, lookup.ty);
  } else {
    Floats tx[4], ty[4];
    repeat_in_quads(lookup.tx, tx), repeat_in_quads(lookup.ty, ty);
    AET_UNROLL
    for (int j = 0; j < 4; ++j) pixels[j] = quad_taps(copy, pitch, lookup, j).value<kMayBeZero>(tx[j], ty[j]);
    transpose_quads(pixels);
  }
}

// Two passes, so that no load of a tap waits for a division.
template <int kTaps, int kDepth>
void sample_band(const Locator& given, const float* copy, Quad fill, Band& band, Prefetcher& upcoming,
                 const Channels& destination) {
  const Locator locator = given;
  Lookup lookups[Band::kVectors];
  band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
    locator.look_up<kTaps>(locator.position<kTaps>(u, v), kDepth, lookups[index]);
  });

  Prefetcher results(destination, band.area());
  const int pitch = locator.window.pitch, vectors = band.vectors();
  for (int index = 0; index < vectors; ++index) {
    upcoming.step(index), results.step(index);
    const Lookup& lookup = lookups[index];
    Pixels pixels = {};
    // A pixel outside the image has no weights either, so one test finds both.
    if (!any(lookup.tx * lookup.ty == 0)) {
      sample_vector<kTaps, kDepth, false>(copy, pitch, lookup, pixels);
    } else {
      if (any(lookup.inside)) sample_vector<kTaps, kDepth, true>(copy, pitch, lookup, pixels);
      AET_UNROLL
      for (int c = 0; c < kDepth; ++c) pixels[c] = lookup.inside < 0 ? pixels[c] : splat(fill[c]);
    }
    AET_UNROLL
    for (int c = 0; c < kDepth; ++c) band.pixels[index][c] = pixels[c];
  }
}

// Warps a group of channels band by band. `adjust` may change each band before it is written.
template <class Adjust>
AET_INLINE void warp_channels(const Locator& locator, const Channels& source, const Channels& destination,
                              Quad fill, const Tile& tile, Prefetcher upcoming, Scratch& scratch,
                              const Adjust& adjust) {
  const bool lone = source.count == 1;
  const float* copy = (lone ? copy_window<1> : copy_window<4>)(locator.window, source, fill, locator.sampling,
                                                               scratch.source);
  auto* sample = lone ? sample_band<2, 1> : sample_band<2, 4>;
  if (locator.sampling.mode == Mode::kBicubic) sample = lone ? sample_band<4, 1> : sample_band<4, 4>;
  for_each_band(tile, [&](Band& band) {
    sample(locator, copy, fill, band, upcoming, destination);
    adjust(band);
    band.write(destination);
  });
}

// For the window that will be copied after that of this group of channels.
inline Prefetcher upcoming_window(const Warp& job, const Channels& now, const Window& window,
                                  const Task* next) {
  const Images& source = job.source;
  const auto group = [&](int64_t image, int64_t first) {
    return Channels{source, image, first, int(smaller<int64_t>(kChannelGroup, source.channels - first))};
  };
  if (now.first + now.count < source.channels)
    return {group(now.image, now.first + now.count), window.within(source, now.image)};
  if (!next) return {};
  const Window coming(job, next->inverse.rounded<float>(), next->tile);
  return {group(next->tile.image, 0), coming.within(source, next->tile.image)};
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
    const Planes planes = planes_of(job, source, reached, scratch.planes);
    const auto filter = [&](Band& band) {
      (count == 1 ? filter_band<1> : count == 4 ? filter_band<4> : filter_band<3>)(locator, planes, band);
    };
    if (!shrinking.filter_alone) {
      return warp_channels(locator, source, destination, planes.fill, tile, {}, scratch, filter);
    }
    for_each_band(tile, [&](Band& band) { filter(band), band.write(destination); });
  });
}

inline void warp(const Warp& job, const Task& task, const Task* next, Scratch& scratch) {
  const Tile& tile = task.tile;
  const Locator locator(job, task.inverse, tile);
  if (job.sampling.antialias) {
    const Shrinking shrinking(locator, tile);
    if (shrinking.anywhere()) return warp_antialiased(job, task, locator, shrinking, scratch);
  }
  if (!locator.pays_for(tile)) return scalar::kKernels.warp(job, task, next, scratch);
  for_each_group(job.source.channels, [&](int64_t first, int count) {
    const Channels source{job.source, tile.image, first, count},
        destination{job.destination, tile.image, first, count};
    warp_channels(locator, source, destination, fill_of(job.fill, source), tile,
                  upcoming_window(job, source, locator.window, next), scratch, [](Band&) {});
  });
}

}  // namespace aet::cpu::AET_SET
