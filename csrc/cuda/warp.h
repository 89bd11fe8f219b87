// The threads of the warp and of the two views.
#pragma once

#include "cuda/geometry.h"
#include "math/views.h"

namespace aet::cuda {

// Once for each image, so that no pixel's thread does float64 arithmetic.
template <class Real>
struct InvertMatrices {
  int64_t count;
  Array matrices;
  bool given;
  Map<Real>* maps;

  AET_INLINE void operator()(int64_t index) const {
    maps[index] = invert(matrices, index, given).rounded<Real>();
  }
};

template <class Sampler>
struct WarpForward {
  Warp job;
  const Map<typename Sampler::Real>* maps;

  AET_INLINE void operator()(const Place& place) const {
    warp_pixels(Sampler(job, maps[place.row], place.row),
                ThreadPixels<typename Sampler::Index>(place, job.destination));
  }
};

template <class Real, class Index, class T>
struct BothViews {
  Views job;
  const Map<Real>* maps;  // Null without a transformed view.

  AET_INLINE void operator()(const Place& place) const {
    const Map<Real> map = maps ? maps[place.row] : Map<Real>{};
    for (ThreadPixels<Index> at(place, job.original); at.more(); at.next()) {
      view_pixel<Real, Index, T>(job, map, place.row, at.v, at.u);
    }
  }
};

}  // namespace aet::cuda
