// The warp of one tile.
#pragma once

#include "cpu/vector/antialias.h"
#include "cpu/vector/band.h"
#include "cpu/vector/prefetch.h"
#include "cpu/vector/window.h"

namespace aet::cpu::AET_SET {

template <int kTaps, Packing kPacking>
constexpr bool kStacked = kTaps == 2 && kPacking != Packing::kQuad;

template <int kTaps, Packing kPacking>
const float* prepare_window(const Locator& locator, const Channels& source, Quad fill, Scratch& scratch) {
  const float* copy = copy_window<kPacking>(locator.window, source, fill, locator.sampling, scratch.source);
  return kStacked<kTaps, kPacking> ? stack_rows(locator.window, copy, scratch.stacked) : copy;
}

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

template <int kTaps, Packing kPacking, int kChannels, bool kMayBeZero>
AET_INLINE void sample_vector(const float* copy, int pitch, const Lookup& lookup, Pixels& pixels) {
  constexpr int kDepth = depth_of(kPacking);
  if constexpr (kTaps == 4 && kDepth == 1) {
    pixels[0] = sample_cubic<1, kMayBeZero>(copy, pitch, lookup, 0, Cubic<Floats>::at(lookup.tx),
                                            Cubic<Floats>::at(lookup.ty));
  } else if constexpr (kTaps == 4) {
    Cubic<Floats> across[4], down[4];
    repeat_in_quads(Cubic<Floats>::at(lookup.tx), across);
    repeat_in_quads(Cubic<Floats>::at(lookup.ty), down);
    for (int j = 0; j < 4; ++j)
      pixels[j] = sample_cubic<4, kMayBeZero>(copy, pitch, lookup, j, across[j], down[j]);
    transpose_quads(pixels);
  } else if constexpr (kDepth == 1) {
    const Taps<Floats> taps = stacked_taps(copy, lookup);
    if constexpr (kPacking == Packing::kLone) {
      pixels[0] = taps.value<kMayBeZero>(lookup.tx, lookup.ty);
    } else {
      AET_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        pixels[c] = blend<false>(blend_bytes(taps.upper_left, taps.upper_right, c, lookup.tx),
                                 blend_bytes(taps.lower_left, taps.lower_right, c, lookup.tx), lookup.ty);
      }
    }
  } else {
    Floats tx[4], ty[4];
    repeat_in_quads(lookup.tx, tx), repeat_in_quads(lookup.ty, ty);
    AET_UNROLL
    for (int j = 0; j < 4; ++j) pixels[j] = quad_taps(copy, pitch, lookup, j).value<kMayBeZero>(tx[j], ty[j]);
    transpose_quads(pixels);
  }
}

template <int kTaps>
void look_up_band(const Locator& given, int depth, const Band& band, Lookup* lookups) {
  const Locator locator = given;
  const auto with = [&](Sampling sampling) AET_LAMBDA {
    band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
      const auto at = locate<kTaps>(locator.map, u, v, locator.width, locator.height, sampling);
      locator.look_up<kTaps>(at, depth, lookups[index]);
    });
  };
  // The commonest case gets a loop with no tests in it.
  const bool plain = locator.sampling.padding == Padding::kFill && locator.sampling.mode != Mode::kNearest;
  plain ? with({Mode::kBilinear, Padding::kFill, false}) : with(locator.sampling);
}

// Two passes, so that no load of a tap waits for a division.
template <int kTaps, Packing kPacking, int kChannels>
void sample_band(const Locator& locator, const float* copy, Quad fill, Band& band, Prefetcher& given,
                 const Channels& destination) {
  Lookup lookups[Band::kVectors];
  look_up_band<kTaps>(locator, kStacked<kTaps, kPacking> ? 2 : depth_of(kPacking), band, lookups);

  Prefetcher upcoming = given;
  Prefetcher results(destination, band.area());
  const int pitch = locator.window.pitch, vectors = band.vectors();
  for (int index = 0; index < vectors; ++index) {
    upcoming.step(index), results.step(index);
    const Lookup& lookup = lookups[index];
    Pixels pixels = {};
    // A pixel outside the image has no weights either, so one test finds both. Bytes are finite, so for
    // them a tap with no weight needs no care.
    if (kPacking == Packing::kBytes ? !any(~lookup.inside) : !any(lookup.tx * lookup.ty == 0)) {
      sample_vector<kTaps, kPacking, kChannels, false>(copy, pitch, lookup, pixels);
    } else {
      if (any(lookup.inside)) sample_vector<kTaps, kPacking, kChannels, true>(copy, pitch, lookup, pixels);
      AET_UNROLL
      for (int c = 0; c < kChannels; ++c) pixels[c] = lookup.inside < 0 ? pixels[c] : splat(fill[c]);
    }
    AET_UNROLL
    for (int c = 0; c < kChannels; ++c) band.pixels[index][c] = pixels[c];
  }
  given = upcoming;
}

// How a group of channels is copied into its window, and sampled from there.
struct Sampler {
  decltype(&prepare_window<2, Packing::kLone>) copy;
  decltype(&sample_band<2, Packing::kLone, 1>) sample;

  template <int kTaps, Packing kPacking, int kChannels>
  static Sampler of() {
    return {prepare_window<kTaps, kPacking>, sample_band<kTaps, kPacking, kChannels>};
  }

  static Sampler choose(const Channels& source, Mode mode, Quad fill) {
    const bool lone = source.count == 1;
    if (mode == Mode::kBicubic) return lone ? of<4, Packing::kLone, 1>() : of<4, Packing::kQuad, 4>();
    if (lone) return of<2, Packing::kLone, 1>();
    bool bytes = source.images.array.dtype == Dtype::kUint8;
    for (int c = 0; c < source.count; ++c) bytes &= fill[c] == narrow<uint8_t>(fill[c]);
    if (bytes) return source.count == 4 ? of<2, Packing::kBytes, 4>() : of<2, Packing::kBytes, 3>();
    return of<2, Packing::kQuad, 4>();
  }
};

// Warps a group of channels band by band. `adjust` may change each band before it is written.
template <class Adjust>
AET_INLINE void warp_channels(const Locator& locator, const Channels& source, const Channels& destination,
                              Quad fill, const Tile& tile, Prefetcher upcoming, Scratch& scratch,
                              const Adjust& adjust) {
  const Sampler sampler = Sampler::choose(source, locator.sampling.mode, fill);
  const float* copy = sampler.copy(locator, source, fill, scratch);
  for_each_band(tile, [&](Band& band) {
    sampler.sample(locator, copy, fill, band, upcoming, destination);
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
    const auto filter = count == 1 ? filter_band<1> : count == 4 ? filter_band<4> : filter_band<3>;
    const bool plain = !shrinking.filter_alone;
    const Sampler sampler = Sampler::choose(source, job.sampling.mode, planes.fill);
    const float* copy = plain ? sampler.copy(locator, source, planes.fill, scratch) : nullptr;
    Prefetcher none;
    // In narrow strips, so that the taps of the row above stay in the cache however the picture is turned.
    for_each_strip(tile, 16, [&](const Tile& strip) {
      for_each_band(strip, [&](Band& band) {
        if (plain) sampler.sample(locator, copy, planes.fill, band, none, destination);
        filter(locator, planes, band);
        band.write(destination);
      });
    });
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
