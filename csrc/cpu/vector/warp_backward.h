// The gradients of one tile of the warp. The source's gathers in a second window, laid out like the first.
#pragma once

#include "cpu/vector/band.h"
#include "cpu/vector/window.h"

namespace aet::cpu::AET_SET {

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
      const auto add = [&](float* to, const Floats& share) AET_LAMBDA {
        store_whole(to,
                    load_whole<Quad>(to) + load_whole<Quad>(reinterpret_cast<const float*>(&share) + lane));
      };
      add(corner, shares[j].upper_left), add(corner + 4, shares[j].upper_right);
      add(corner + 4 * pitch, shares[j].lower_left), add(corner + 4 * pitch + 4, shares[j].lower_right);
    }
  }
}

// The gradient of the source coordinates. `grad` is transposed into quads.
AET_INLINE void gather(const Lookup& lookup, const Pixels& grad, int pitch, const float* copy, Floats& grad_x,
                       Floats& grad_y) {
  Floats tx[4], ty[4];
  repeat_in_quads(lookup.tx, tx), repeat_in_quads(lookup.ty, ty);
  Pixels along_x, along_y;
  AET_UNROLL
  for (int j = 0; j < 4; ++j) {
    const Taps<Floats> taps = quad_taps(copy, pitch, lookup, j);
    along_x[j] = grad[j] * taps.along_x(ty[j]), along_y[j] = grad[j] * taps.along_y(tx[j]);
  }
  transpose_quads(along_x), transpose_quads(along_y);
  grad_x = (along_x[0] + along_x[1]) + (along_x[2] + along_x[3]);
  grad_y = (along_y[0] + along_y[1]) + (along_y[2] + along_y[3]);
}

// `copy` is null if the map needs no gradient, and `sums` if the source needs none.
inline void band_backward(const Locator& given, const Band& band, const float* copy, float* sums,
                          Floats (&grad_map)[9]) {
  const Locator locator = given;
  const int pitch = locator.window.pitch;
  const float end = float(band.left + band.width);
  Position<Floats> positions[Band::kVectors];
  Lookup lookups[Band::kVectors];
  band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
    positions[index] = locator.position(u, v);
    positions[index].inside &= u < end;
    locator.look_up(positions[index], 4, lookups[index]);
  });
  band.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
    const Lookup& lookup = lookups[index];
    if (!any(lookup.inside)) return;
    Pixels grad;
    AET_UNROLL
    for (int c = 0; c < 4; ++c) grad[c] = lookup.inside < 0 ? band.pixels[index][c] : Floats{};
    transpose_quads(grad);
    if (sums) scatter(lookup, grad, pitch, sums);
    if (copy) {
      Floats grad_x, grad_y;
      gather(lookup, grad, pitch, copy, grad_x, grad_y);
      add_map_gradient(positions[index], u, v, grad_x, grad_y, grad_map);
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

inline void warp_backward(const WarpBackward& job, const Inverse& inverse, const Tile& tile, Scratch& scratch,
                          Sums<9>& grad_map) {
  const Warp& warp = job.warp;
  const Locator locator(warp, inverse, tile);
  const Window& window = locator.window;
  if (!window.pays_for(tile)) return scalar::kKernels.warp_backward(job, inverse, tile, scratch, grad_map);

  for_each_group(warp.source.channels, [&](int64_t first, int count) {
    const Channels source{warp.source, tile.image, first, count};
    const float* copy = nullptr;
    float* sums = nullptr;
    if (job.grad_matrices.data)
      copy = copy_window<4>(window, source, fill_of(warp.fill, source), scratch.source);
    if (job.grad_source.array.data) {
      sums = window.allocate(scratch.gradient, 4);
      std::memset(sums, 0, window.floats(4) * sizeof(float));
    }
    Floats lanes[9] = {};
    for_each_band(tile, [&](Band& band) {
      band.read({warp.destination, tile.image, first, count});
      // Summed by band first, which keeps the chains of float32 additions short.
      Floats in_band[9] = {};
      band_backward(locator, band, copy, sums, in_band);
      for (int i = 0; i < 9; ++i) lanes[i] += in_band[i];
    });
    for (int i = 0; i < 9; ++i) grad_map.value[i] += sum_of_lanes(lanes[i]);
    if (sums) add_window(window, sums, {job.grad_source, tile.image, first, count});
  });
}

}  // namespace aet::cpu::AET_SET
