// One destination pixel of the warp, forward and backward, reading the images in place.
#pragma once

#include "math/sampling.h"

namespace aet {

// Channels are read in groups before any is written, so that their loads are in flight together.
constexpr int kChannelGroup = 4;

struct Fill {
  Array each;  // One value a channel; if absent, `all`.
  double all;

  template <class Real>
  AET_INLINE Real of(int64_t channel) const {
    return each.data ? each.load<Real, AnyPixel>(channel) : Real(all);
  }
};

struct Warp {
  Images source, destination;
  Array matrices;
  Fill fill;
  Sampling sampling;
  bool inverted;  // The matrices map destination to source.

  AET_INLINE Inverse inverse(int64_t image) const { return invert(matrices, image, inverted); }
  AET_INLINE bool fits_32_bits() const { return source.fits_32_bits() && destination.fits_32_bits(); }

  // Whether neighbouring lanes or threads had better take the channels of one pixel, and not many pixels.
  AET_INLINE bool across_channels() const {
    return sampling.two_taps() && source.channels > kChannelGroup && source.channel_stride == 1 &&
           destination.channel_stride == 1;
  }
};

struct WarpBackward {
  Warp warp;           // Its destination holds the incoming gradient.
  Images grad_source;  // Dense, float32 or float64, not yet zeroed.
  Array grad_matrices;
  bool deterministic;

  AET_INLINE bool fits_32_bits() const {
    return warp.fits_32_bits() && (!grad_source.array.data || grad_source.fits_32_bits());
  }

  AET_INLINE bool across_channels() const {
    return warp.across_channels() && (!grad_source.array.data || grad_source.channel_stride == 1);
  }
};

template <class Real, class Index, class T>
struct Plane {
  const Images& images;
  Array image;
  Index channel;

  AET_INLINE Real operator()(Index y, Index x) const {
    return image.load<Real, T>(images.offset(channel, y, x));
  }
};

template <class Real, class Index>
struct Group {
  Index first;
  int count;
  Real fills[kChannelGroup];

  AET_INLINE Group(const Warp& warp, Index channel)
      : first(channel), count(int(smaller<Index>(kChannelGroup, Index(warp.source.channels) - channel))) {
    AET_UNROLL
    for (int i = 0; i < kChannelGroup; ++i) fills[i] = i < count ? warp.fill.of<Real>(first + i) : Real(0);
  }
};

// One image of a warp. T is the element type of the source and the destination, or AnyPixel.
template <class RealType, class IndexType, class T>
struct WarpPixels {
  using Real = RealType;
  using Index = IndexType;

  const Warp& warp;
  Map<Real> map;
  Array source, destination;

  AET_INLINE WarpPixels(const Warp& job, const Map<Real>& inverse, int64_t image)
      : warp(job), map(inverse), source(job.source.image(image)), destination(job.destination.image(image)) {}

  template <int kTaps = 2>
  AET_INLINE Position<Real> position(Index v, Index u) const {
    return locate<kTaps>(map, Real(u), Real(v), Real(warp.source.width), Real(warp.source.height),
                         warp.sampling);
  }

  AET_INLINE Index row(Index y) const { return padded(y, Index(warp.source.height), warp.sampling.padding); }
  AET_INLINE Index column(Index x) const {
    return padded(x, Index(warp.source.width), warp.sampling.padding);
  }

  // At a row and a column from those two.
  AET_INLINE Real tap(Index channel, Index y, Index x, Real fill) const {
    return y < 0 || x < 0 ? fill : source.load<Real, T>(warp.source.offset(channel, y, x));
  }

  AET_INLINE Real incoming(Index channel, Index v, Index u) const {
    return destination.load<Real, T>(warp.destination.offset(channel, v, u));
  }

  AET_INLINE void store(Index channel, Index v, Index u, Real value) const {
    destination.store<T>(warp.destination.offset(channel, v, u), value);
  }
};

// Sampler is BilinearPixels or one of its like. `pixels` has u and v, and `more` and `next` to step through
// them.
template <class Sampler, class Pixels>
AET_INLINE void warp_pixels(const Sampler& sampler, const Pixels& pixels) {
  using Real = typename Sampler::Real;
  using Index = typename Sampler::Index;
  for (Index first = 0; first < Index(sampler.warp.source.channels); first += kChannelGroup) {
    const Group<Real, Index> group(sampler.warp, first);
    for (Pixels at = pixels; at.more(); at.next()) {
      Real values[kChannelGroup] = {};
      sampler.sample(at.v, at.u, group, values);
      AET_UNROLL
      for (int i = 0; i < kChannelGroup; ++i) {
        if (i < group.count) sampler.store(first + i, at.v, at.u, values[i]);
      }
    }
  }
}

// Every `step`th channel from `first` on.
template <class Index>
struct ChannelRange {
  Index first = 0, step = 1;
};

// Also the nearest pixel, whose position is a whole number.
template <class Real, class Index, class T>
struct BilinearPixels : WarpPixels<Real, Index, T> {
  using Base = WarpPixels<Real, Index, T>;
  using Base::Base, Base::incoming, Base::position, Base::source, Base::warp;

  AET_INLINE Footprint<Real, Index> footprint(const Position<Real>& at) const {
    return {at, Index(warp.source.width), Index(warp.source.height)};
  }

  AET_INLINE Taps<Real> taps(const Footprint<Real, Index>& foot, Index channel, Real fill) const {
    return foot.read(Plane<Real, Index, T>{warp.source, source, channel}, fill);
  }

  AET_INLINE void sample(Index v, Index u, const Group<Real, Index>& group,
                         Real (&values)[kChannelGroup]) const {
    const auto foot = footprint(position(v, u));
    Taps<Real> read[kChannelGroup];
    AET_UNROLL
    for (int i = 0; i < kChannelGroup; ++i) {
      read[i] = i < group.count ? taps(foot, group.first + i, group.fills[i]) : Taps<Real>{};
    }
    AET_UNROLL
    for (int i = 0; i < kChannelGroup; ++i) values[i] = read[i].value(foot.tx, foot.ty);
  }

  // Calls `add(offset, value)` for each tap, with its offset in one image of `grad_source`.
  template <class Add>
  AET_INLINE void backward_to_source(Index v, Index u, const Images& grad_source, const Add& add,
                                     ChannelRange<Index> range = {}) const {
    const auto at = position(v, u);
    if (!at.inside) return;
    const auto foot = footprint(at);
    const Index right = Index(grad_source.column_stride), down = Index(grad_source.row_stride);
    for (Index channel = range.first; channel < Index(warp.source.channels); channel += range.step) {
      const Taps<Real> share = spread(incoming(channel, v, u), foot.tx, foot.ty);
      const Index corner = grad_source.offset(channel, foot.y, foot.x);
      const bool wide = foot.tx != 0, tall = foot.ty != 0;
      if (foot.within.upper_left) add(corner, share.upper_left);
      if (foot.within.upper_right && wide) add(corner + right, share.upper_right);
      if (foot.within.lower_left && tall) add(corner + down, share.lower_left);
      if (foot.within.lower_right && wide && tall) add(corner + down + right, share.lower_right);
    }
  }

  template <class Sum>
  AET_INLINE void backward_to_map(Index v, Index u, Sum (&grad_map)[9], Real factor = 1,
                                  ChannelRange<Index> range = {}) const {
    const auto at = position(v, u);
    if (!at.inside) return;
    const auto foot = footprint(at);
    Real grad_x = 0, grad_y = 0;
    for (Index channel = range.first; channel < Index(warp.source.channels); channel += range.step) {
      const Taps<Real> read = taps(foot, channel, warp.fill.template of<Real>(channel));
      const Real grad = factor * incoming(channel, v, u);
      grad_x += grad * read.along_x(foot.ty);
      grad_y += grad * read.along_y(foot.tx);
    }
    add_map_gradient(at, Real(u), Real(v), grad_x, grad_y, grad_map);
  }
};

}  // namespace aet
