// The gradients of the antialiasing filter's share of a tile. The source's gathers in planes of its own, laid
// out like the copy of the source.
#pragma once

#include "cpu/vector/warp.h"

namespace aet::cpu::AET_SET {

// For a vector of pixels, whose incoming gradient has been divided by the sum of their weights.
template <int kChannels>
AET_INLINE void scatter_filtered(const Filters& filters, const Planes& planes, const Pixels& grad,
                                 float* const (&sums)[kChannelGroup], int channels) {
  for (int step = 0; step < kLanes; ++step) {
    // Neighbours share taps, so pixels far apart follow each other: no load waits for the store before.
    const int i = Transpose < kLanes == 4 ? 2 : 4 > ::source(step);
    if (!filters.wanted[i]) continue;
    const AreaFilter<Floats> one = filters.of(i);
    const Pixels each = {splat(grad[0][i]), splat(grad[1][i]), splat(grad[2][i]), splat(grad[3][i])};
    filters.for_each_row(planes, i, one,
                         [&](const auto& taps, Floats, Floats, Floats s, Floats t) AET_LAMBDA {
                           const Floats weight = one.a.height(s) * one.b.height(t);
                           AET_UNROLL
                           for (int c = 0; c < kChannels; ++c) {
                             if (c < channels) taps.add(sums[c], weight, each[c]);
                           }
                         });
  }
}

// The gradients of those pixels' filters and centres. `mean` is each one's product with `grad`.
template <int kChannels>
AET_INLINE AreaFilter<Floats> gather_filtered(const Filters& filters, const Planes& planes,
                                              const Pixels& grad, Floats mean, Floats& grad_x,
                                              Floats& grad_y) {
  // For each trapezoid, the gradient of the distance: times dx, times dy, by its side, and alone.
  Floats all[8][kLanes];
  for (int i = 0; i < kLanes; ++i) {
    const AreaFilter<Floats> one = filters.of(i);
    const Pixels each = {splat(grad[0][i]), splat(grad[1][i]), splat(grad[2][i]), splat(grad[3][i])};
    Floats sums[8] = {};
    const auto add = [&](const auto& taps, Floats dx, Floats dy, Floats s, Floats t) AET_LAMBDA {
      Floats grad_weight = splat(-mean[i]);
      AET_UNROLL
      for (int c = 0; c < kChannels; ++c) grad_weight += each[c] * taps.read(c);
      const auto side = [&](Floats* sum, Floats distance, Floats by_distance) AET_LAMBDA {
        // Selected, since a tap with no slope may be NaN.
        const Floats part = by_distance != 0 ? grad_weight * by_distance : Floats{};
        sum[0] += part * dx, sum[1] += part * dy, sum[2] += distance > 0 ? -part : part, sum[3] += part;
      };
      side(sums, s, one.a.slope(s) * one.b.height(t)), side(sums + 4, t, one.b.slope(t) * one.a.height(s));
    };
    if (filters.wanted[i]) filters.for_each_row(planes, i, one, add);
    AET_UNROLL
    for (int k = 0; k < 8; ++k) all[k][i] = sums[k];
  }
  Floats sums[8];
  for (int k = 0; k < 8; ++k) sums[k] = sum_each(all[k]);
  const Trapezoid<Floats>&a = filters.filter.a, &b = filters.filter.b;
  grad_x = -(sums[3] * a.x + sums[7] * b.x), grad_y = -(sums[3] * a.y + sums[7] * b.y);
  return {{sums[0], sums[1], sums[2]}, {sums[4], sums[5], sums[6]}};
}

__attribute__((noinline)) inline void add_filters_gradient(const Map<float>& map, const Filters& filters,
                                                           Floats u, Floats v, Floats grad_x, Floats grad_y,
                                                           const AreaFilter<Floats>& grad, Floats grad_share,
                                                           Floats (&grad_map)[9]) {
  Floats parts[9] = {};
  add_map_gradient(map, filters.at, u, v, grad_x, grad_y, jacobian_gradient(filters.slopes, grad, grad_share),
                   parts);
  const Ints counted = filters.wanted | ((filters.share > 0) & (filters.share < 1));
  for (int i = 0; i < 9; ++i) grad_map[i] += counted < 0 ? parts[i] : Floats{};
}

// `plain` has the plain samples wherever they have a share. Absent channels have a gradient of zero. The
// source needs no gradient if `sums` is null.
template <int kChannels>
void filter_band_backward(const Locator& locator, const Planes& given, const Band& incoming,
                          const Band& plain, int channels, float* sums, bool for_map, Floats (&grad_map)[9]) {
  const Planes planes = given;
  float* each[kChannelGroup] = {};
  for (int c = 0; sums && c < channels; ++c) each[c] = sums + (planes.origin[c] - planes.origin[0]);
  incoming.for_each_vector([&](int index, Floats v, Floats u) AET_LAMBDA {
    Filters filters;
    if (!filters.find(locator, planes, u, v, float(incoming.left + incoming.width))) return;
    Pixels means, grad = {};
    const Floats total = for_map ? filters.apply<kChannels>(planes, means) : filters.apply<0>(planes, means);
    for (int c = 0; c < kChannels; ++c) grad[c] = incoming.pixels[index][c] * (filters.share / total);
    if (sums) scatter_filtered<kChannels>(filters, planes, grad, each, channels);
    if (!for_map) return;

    Floats mean{}, grad_share{}, grad_x, grad_y;
    for (int c = 0; c < channels; ++c) {
      mean += grad[c] * means[c];
      grad_share +=
          filters.share < 1 ? incoming.pixels[index][c] * (means[c] - plain.pixels[index][c]) : Floats{};
    }
    const AreaFilter<Floats> grad_filter =
        gather_filtered<kChannels>(filters, planes, grad, mean, grad_x, grad_y);
    add_filters_gradient(locator.map, filters, u, v, grad_x, grad_y, grad_filter, grad_share, grad_map);
  });
}

inline void add_planes(const Planes& planes, const float* sums, const Channels& grad) {
  with_layout(grad, static_cast<float*>(grad.images.array.data), [&](const auto image) {
    for (int y = planes.y.first; y <= planes.y.last; ++y) {
      const float* const row = sums + planes.offset(y, planes.x.first);
      for_each_run(planes.x.size(), [&](int x, int count) AET_LAMBDA {
        Pixels pixels;
        image.read(y, planes.x.first + x, count, pixels);
        AET_UNROLL
        for (int c = 0; c < 4; ++c)
          pixels[c] += load_whole<Floats>(row + (planes.origin[c] - planes.origin[0]) + x);
        image.write(y, planes.x.first + x, count, pixels);
      });
    }
  });
}

inline void filter_backward(const WarpBackward& job, const Locator& locator, const Shrinking& shrinking,
                            const Tile& tile, Scratch& scratch, Sums<9>& grad_map) {
  const Warp& warp = job.warp;
  const Window reached(warp, locator.map, tile, shrinking.reach());
  const bool for_map = job.grad_matrices.data, mixed = for_map && !shrinking.filter_alone;
  for_each_group(warp.source.channels, [&](int64_t first, int count) {
    const Channels source{warp.source, tile.image, first, count},
        grad{warp.destination, tile.image, first, count};
    const Planes planes = planes_of(warp, source, reached, scratch.planes, true);
    float* sums = nullptr;
    if (job.grad_source.array.data) {
      const int64_t floats = int64_t(count) * planes.row_stride * planes.y.size();
      sums = static_cast<float*>(std::memset(scratch.gradient.floats(floats), 0, floats * sizeof(float)));
    }
    const Sampler sampler = Sampler::choose(source, grad, warp.sampling.mode, planes.fill);
    const float* copy =
        mixed ? sampler.copy(locator.window, source, planes.fill, warp.sampling, scratch) : nullptr;
    const auto backward = count == 1   ? filter_band_backward<1>
                          : count == 4 ? filter_band_backward<4>
                                       : filter_band_backward<3>;
    Prefetcher none;
    Floats lanes[9] = {};
    Band incoming;
    for_each_band(tile, [&](Band& plain) {
      if (mixed) sampler.sample(locator, copy, planes.fill, plain, none);
      incoming = plain, incoming.read(grad);
      backward(locator, planes, incoming, plain, count, sums, for_map, lanes);
    });
    for (int i = 0; i < 9; ++i) grad_map.value[i] += sum_of_lanes(lanes[i]);
    if (sums) add_planes(planes, sums, {job.grad_source, tile.image, first, count});
  });
}

}  // namespace aet::cpu::AET_SET
