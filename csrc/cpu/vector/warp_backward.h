// The gradients of one tile of the warp. The source's gathers in a second window, laid out like the first.
#pragma once

#include "cpu/vector/antialias_backward.h"
#include "cpu/vector/warp.h"

namespace aet::cpu::AET_SET {

// Adds the quad at `lane` of a vector.
AET_INLINE void add_quad(float* to, const Floats& shares, int lane) {
  store_whole(to, load_whole<Quad>(to) + load_whole<Quad>(reinterpret_cast<const float*>(&shares) + lane));
}

// `grad` is transposed into quads.
AET_INLINE void scatter(const Lookup& lookup, const Pixels& grad, int pitch, float* sums) {
  Floats tx[4], ty[4];
  repeat_in_quads(lookup.tx, tx), repeat_in_quads(lookup.ty, ty);
  Taps<Floats> shares[4];
  AET_UNROLL
  for (int j = 0; j < 4; ++j) shares[j] = spread(grad[j], tx[j], ty[j]);
  // Neighbours share taps, so pixels four apart follow each other: no add waits for the one before.
  for (int j = 0; j < 4; ++j) {
    AET_UNROLL
    for (int lane = 0; lane < kLanes; lane += 4) {
      float* const corner = sums + lookup.offsets[lane + j];
      const auto add = [&](float* to, const Floats& share) AET_LAMBDA { add_quad(to, share, lane); };
      add(corner, shares[j].upper_left), add(corner + 4, shares[j].upper_right);
      add(corner + 4 * pitch, shares[j].lower_left), add(corner + 4 * pitch + 4, shares[j].lower_right);
    }
  }
}

AET_INLINE void scatter_cubic(const Lookup& lookup, const Pixels& grad, int pitch, float* sums) {
  Cubic<Floats> across[4], down[4];
  repeat_in_quads(Cubic<Floats>::at(lookup.tx), across), repeat_in_quads(Cubic<Floats>::at(lookup.ty), down);
  for (int j = 0; j < 4; ++j) {
    for (int row = 0; row < 4; ++row) {
      Floats shares[4];
      AET_UNROLL
      for (int i = 0; i < 4; ++i) shares[i] = grad[j] * down[j].weights[row] * across[j].weights[i];
      AET_UNROLL
      for (int lane = 0; lane < kLanes; lane += 4) {
        float* const first = sums + lookup.offsets[lane + j] + 4 * pitch * row;
        AET_UNROLL
        for (int i = 0; i < 4; ++i) add_quad(first + 4 * i, shares[i], lane);
      }
    }
  }
}

// Each channel's part of the gradient of the source coordinates. All three are transposed into quads.
AET_INLINE void gather(const Lookup& lookup, const Pixels& grad, int pitch, const float* copy,
                       Pixels& along_x, Pixels& along_y) {
  Floats tx[4], ty[4];
  repeat_in_quads(lookup.tx, tx), repeat_in_quads(lookup.ty, ty);
  AET_UNROLL
  for (int j = 0; j < 4; ++j) {
    const Taps<Floats> taps = quad_taps(copy, pitch, lookup, j);
    along_x[j] = grad[j] * taps.along_x(ty[j]), along_y[j] = grad[j] * taps.along_y(tx[j]);
  }
}

AET_INLINE void gather_cubic(const Lookup& lookup, const Pixels& grad, int pitch, const float* copy,
                             Pixels& along_x, Pixels& along_y) {
  Floats tx[4], ty[4];
  repeat_in_quads(lookup.tx, tx), repeat_in_quads(lookup.ty, ty);
  for (int j = 0; j < 4; ++j) {
    const auto across = Cubic<Floats>::at(tx[j]), across_slopes = Cubic<Floats>::slopes_at(tx[j]);
    Floats taps[4], rows[4], row_slopes[4];
    AET_UNROLL
    for (int row = 0; row < 4; ++row) {
      load_cubic_row<4>(copy + 4 * pitch * row, lookup, j, taps);
      rows[row] = across.blend(taps), row_slopes[row] = across_slopes.sum(taps);
    }
    along_x[j] = grad[j] * Cubic<Floats>::at(ty[j]).blend(row_slopes);
    along_y[j] = grad[j] * Cubic<Floats>::slopes_at(ty[j]).sum(rows);
  }
}

AET_INLINE Floats sum_of_channels(Pixels& quads) {
  transpose_quads(quads);
  return (quads[0] + quads[1]) + (quads[2] + quads[3]);
}

// `copy` is null if the map needs no gradient, and `sums` if the source needs none. If `filtered`, the
// antialiasing filter has its share of each pixel, and this is for the rest.
template <int kTaps>
void band_backward(const Locator& given, bool filtered, Band& band, const float* copy, float* sums,
                   Floats (&grad_map)[9]) {
  const Locator locator = given;
  const int pitch = locator.window.pitch;
  const float end = float(band.left + band.width);
  Position<Floats> positions[Band::kVectors];
  Lookup lookups[Band::kVectors];
  band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
    positions[index] = locator.position<kTaps>(u, v);
    positions[index].inside &= u < end;
    if (filtered) {
      const Floats rest = 1 - Stretch<Floats>(jacobian(locator.map, positions[index])).share();
      positions[index].inside &= rest > 0;
      for (Floats& grad : band.pixels[index]) grad *= rest;
    }
    locator.look_up<kTaps>(positions[index], 4, lookups[index]);
  });
  band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
    const Lookup& lookup = lookups[index];
    if (!any(lookup.inside)) return;
    Pixels grad;
    AET_UNROLL
    for (int c = 0; c < 4; ++c) grad[c] = lookup.inside < 0 ? band.pixels[index][c] : Floats{};
    transpose_quads(grad);
    if (sums) kTaps == 4 ? scatter_cubic(lookup, grad, pitch, sums) : scatter(lookup, grad, pitch, sums);
    if (copy) {
      Pixels along_x, along_y;
      kTaps == 4 ? gather_cubic(lookup, grad, pitch, copy, along_x, along_y)
                 : gather(lookup, grad, pitch, copy, along_x, along_y);
      add_map_gradient(positions[index], u, v, sum_of_channels(along_x), sum_of_channels(along_y), grad_map);
    }
  });
}

inline void add_window(const Window& window, const float* sums, const Channels& grad) {
  const Tile inner = window.within(grad.images, grad.image);
  with_layout(grad, static_cast<float*>(grad.images.array.data), [&](const auto image) {
    for (int64_t y = inner.top; y < inner.top + inner.height; ++y) {
      const float* row = sums + 4 * window.index(int(y), int(inner.left));
      for_each_run(int(inner.width), [&](int x, int count) AET_LAMBDA {
        Pixels added, pixels;
        AET_UNROLL
        for (int i = 0; i < 4; ++i) added[i] = load_whole<Floats>(row + 4 * x + i * kLanes);
        deinterleave<4>(added);
        image.read(y, inner.left + x, count, pixels);
        AET_UNROLL
        for (int c = 0; c < 4; ++c) pixels[c] += added[c];
        image.write(y, inner.left + x, count, pixels);
      });
    }
  });
}

inline void plain_backward(const WarpBackward& job, const Locator& locator, const Tile& tile, bool filtered,
                           Scratch& scratch, Sums<9>& grad_map) {
  const Warp& warp = job.warp;
  const Window& window = locator.window;
  const bool cubic = warp.sampling.mode == Mode::kBicubic;

  for_each_group(warp.source.channels, [&](int64_t first, int count) {
    const Channels source{warp.source, tile.image, first, count};
    const float* copy = nullptr;
    float* sums = nullptr;
    if (job.grad_matrices.data)
      copy = (count == 3 ? copy_window<3> : copy_window<4>)(window, source, fill_of(warp.fill, source),
                                                            warp.sampling, scratch);
    if (job.grad_source.array.data) {
      sums = window.allocate(scratch.gradient, 4);
      std::memset(sums, 0, window.floats(4) * sizeof(float));
    }
    Floats lanes[9] = {};
    for_each_band(tile, [&](Band& band) {
      band.read({warp.destination, tile.image, first, count});
      // Summed by band first, which keeps the chains of float32 additions short.
      Floats in_band[9] = {};
      (cubic ? band_backward<4> : band_backward<2>)(locator, filtered, band, copy, sums, in_band);
      for (int i = 0; i < 9; ++i) lanes[i] += in_band[i];
    });
    for (int i = 0; i < 9; ++i) grad_map.value[i] += sum_of_lanes(lanes[i]);
    if (sums && cubic && warp.sampling.padding != Padding::kFill) {
      window.for_each_outside(warp.source, warp.sampling.padding, [&](int index, int origin) AET_LAMBDA {
        store_whole(sums + 4 * origin,
                    load_whole<Quad>(sums + 4 * origin) + load_whole<Quad>(sums + 4 * index));
      });
    }
    if (sums) add_window(window, sums, {job.grad_source, tile.image, first, count});
  });
}

inline void warp_backward(const WarpBackward& job, const Inverse& inverse, const Tile& tile, Scratch& scratch,
                          Sums<9>& grad_map) {
  if (job.across_channels()) return backward_across(job, inverse, tile, scratch, grad_map);
  const Locator whole(job.warp, inverse, tile);
  if (!job.warp.sampling.antialias || !Shrinking(whole, tile).anywhere()) {
    if (whole.pays_for(tile)) return plain_backward(job, whole, tile, false, scratch, grad_map);
    return scalar::kKernels.warp_backward(job, inverse, tile, scratch, grad_map);
  }
  // In blocks, since a window grows with the square of the shrinking.
  constexpr int64_t kSide = 32;
  for (int64_t top = tile.top, end = top + tile.height; top < end; top += kSide) {
    for_each_strip({tile.image, top, tile.left, smaller(kSide, end - top), tile.width}, kSide,
                   [&](const Tile& block) {
                     const Locator locator(job.warp, inverse, block);
                     const Shrinking shrinking(locator, block);
                     if (int64_t(locator.window.pitch) * locator.window.y.size() > 1 << 22)
                       return scalar::kKernels.warp_backward(job, inverse, block, scratch, grad_map);
                     if (!shrinking.filter_alone)
                       plain_backward(job, locator, block, true, scratch, grad_map);
                     if (shrinking.anywhere())
                       filter_backward(job, locator, shrinking, block, scratch, grad_map);
                   });
  }
}

}  // namespace aet::cpu::AET_SET
