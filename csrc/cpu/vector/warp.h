// The warp of one tile.
#pragma once

#include "cpu/vector/band.h"
#include "cpu/vector/window.h"

namespace aet::cpu::AET_SET {

// Two passes, so that no load of a tap waits for a division.
template <int kDepth>
void sample_band(const Locator& given, const float* copy, Quad fill, Band& band) {
  const Locator locator = given;
  Lookup lookups[Band::kVectors];
  band.for_each_vector([&](int index, Floats v, Floats u)
                           AET_LAMBDA { locator.look_up(locator.position(u, v), kDepth, lookups[index]); });

  const int pitch = locator.window.pitch, vectors = band.vectors();
  for (int index = 0; index < vectors; ++index) {
    const Lookup& lookup = lookups[index];
    Pixels pixels;
    if constexpr (kDepth == 1) {
      Taps<Floats> taps;
      load_pairs(copy, lookup.offsets, taps.upper_left, taps.upper_right);
      load_pairs(copy + pitch, lookup.offsets, taps.lower_left, taps.lower_right);
      pixels[0] = taps.value(lookup.tx, lookup.ty);
    } else {
      Floats tx[4], ty[4];
      repeat_in_quads(lookup.tx, tx), repeat_in_quads(lookup.ty, ty);
      AET_UNROLL
      for (int j = 0; j < 4; ++j) pixels[j] = quad_taps(copy, pitch, lookup, j).value(tx[j], ty[j]);
      transpose_quads(pixels);
    }
    AET_UNROLL
    for (int c = 0; c < kDepth; ++c) band.pixels[index][c] = lookup.inside < 0 ? pixels[c] : splat(fill[c]);
  }
}

// Fills each band of the tile with these channels, warped, and hands it to `finish`.
template <class Finish>
AET_INLINE void sample_tile(const Locator& locator, const Channels& source, Quad fill, const Tile& tile,
                            Scratch& scratch, const Finish& finish) {
  const bool lone = source.count == 1;
  const float* copy = (lone ? copy_window<1> : copy_window<4>)(locator.window, source, fill, scratch.source);
  for_each_band(tile, [&](Band& band) {
    (lone ? sample_band<1> : sample_band<4>)(locator, copy, fill, band);
    finish(band);
  });
}

inline void warp(const Warp& job, const Inverse& inverse, const Tile& tile, Scratch& scratch) {
  const Locator locator(job, inverse, tile);
  if (!locator.window.pays_for(tile)) return scalar::kKernels.warp(job, inverse, tile, scratch);
  for_each_group(job.source.channels, [&](int64_t first, int count) {
    const Channels source{job.source, tile.image, first, count};
    sample_tile(locator, source, fill_of(job.fill, source), tile, scratch,
                [&](Band& band) { band.write({job.destination, tile.image, first, count}); });
  });
}

}  // namespace aet::cpu::AET_SET
