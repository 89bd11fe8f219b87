// One destination pixel of the warp, forward and backward, reading the images in place.
#pragma once

#include "math/sampling.h"

namespace aet {

struct Fill {
  Array each;  // One value a channel; if absent, `all`.
  double all;

  template <class Real>
  AET_INLINE Real of(int64_t channel) const {
    return each.data ? each.load<Real>(channel) : Real(all);
  }
};

struct Warp {
  Images source, destination;
  Array matrices;
  Fill fill;
  Sampling sampling;

  AET_INLINE bool fits_32_bits() const { return source.fits_32_bits() && destination.fits_32_bits(); }
};

struct WarpBackward {
  Warp warp;           // Its destination holds the incoming gradient.
  Images grad_source;  // Dense, float32 or float64, not yet zeroed.
  Array grad_matrices;
  bool deterministic;

  AET_INLINE bool fits_32_bits() const {
    return warp.fits_32_bits() && (!grad_source.array.data || grad_source.fits_32_bits());
  }
};

// Channels are read in groups before any is written, so that their loads are in flight together.
constexpr int kChannelGroup = 4;

template <class Real, class Index, class T>
struct Plane {
  const Images& images;
  Array image;
  Index channel;

  AET_INLINE Real operator()(Index y, Index x) const {
    return image.load<Real, T>(images.offset(channel, y, x));
  }
};

// T is the element type of the source and the destination, or AnyType.
template <class Real, class Index, class T>
struct WarpPixels {
  const Warp& warp;
  Map<Real> map;
  Array source, destination;

  AET_INLINE WarpPixels(const Warp& job, const Map<Real>& inverse, int64_t image)
      : warp(job), map(inverse), source(job.source.image(image)), destination(job.destination.image(image)) {}

  AET_INLINE Position<Real> position(Index v, Index u) const {
    return locate(map, Real(u), Real(v), Real(warp.source.width), Real(warp.source.height), warp.sampling);
  }

  AET_INLINE Footprint<Real, Index> footprint(const Position<Real>& at) const {
    return {at, Index(warp.source.width), Index(warp.source.height)};
  }

  AET_INLINE Taps<Real> taps(const Footprint<Real, Index>& foot, Index channel, Real fill) const {
    return foot.read(Plane<Real, Index, T>{warp.source, source, channel}, fill);
  }

  // `pixels` has u and v, and `more` and `next` to step through them.
  template <class Pixels>
  AET_INLINE void forward(const Pixels& pixels) const {
    const Index channels = Index(warp.source.channels);
    for (Index first = 0; first < channels; first += kChannelGroup) {
      const int count = int(smaller<Index>(kChannelGroup, channels - first));
      Real fills[kChannelGroup];
      AET_UNROLL
      for (int i = 0; i < kChannelGroup; ++i) fills[i] = i < count ? warp.fill.of<Real>(first + i) : Real(0);

      for (Pixels at = pixels; at.more(); at.next()) {
        const auto foot = footprint(position(at.v, at.u));
        Taps<Real> group[kChannelGroup];
        AET_UNROLL
        for (int i = 0; i < kChannelGroup; ++i)
          group[i] = i < count ? taps(foot, first + i, fills[i]) : Taps<Real>{};
        AET_UNROLL
        for (int i = 0; i < kChannelGroup; ++i) {
          if (i >= count) continue;
          destination.store<T>(warp.destination.offset<Index>(first + i, at.v, at.u),
                               group[i].value(foot.tx, foot.ty));
        }
      }
    }
  }

  AET_INLINE Real incoming(Index channel, Index v, Index u) const {
    return destination.load<Real, T>(warp.destination.offset(channel, v, u));
  }

  // Calls `add(offset, value)` for each tap, with its offset in one image of `grad_source`.
  template <class Add>
  AET_INLINE void backward_to_source(Index v, Index u, const Images& grad_source, const Add& add) const {
    const auto at = position(v, u);
    if (!at.inside) return;
    const auto foot = footprint(at);
    const Index right = Index(grad_source.column_stride), down = Index(grad_source.row_stride);
    for (Index channel = 0; channel < Index(warp.source.channels); ++channel) {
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
  AET_INLINE void backward_to_map(Index v, Index u, Sum (&grad_map)[9]) const {
    const auto at = position(v, u);
    if (!at.inside) return;
    const auto foot = footprint(at);
    Real grad_x = 0, grad_y = 0;
    for (Index channel = 0; channel < Index(warp.source.channels); ++channel) {
      const Taps<Real> read = taps(foot, channel, warp.fill.of<Real>(channel));
      const Real grad = incoming(channel, v, u);
      grad_x += grad * read.along_x(foot.ty);
      grad_y += grad * read.along_y(foot.tx);
    }
    add_map_gradient(at, Real(u), Real(v), grad_x, grad_y, grad_map);
  }
};

}  // namespace aet
