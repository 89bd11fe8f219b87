// The threads of the warp's backward pass.
#pragma once

#include "cuda/geometry.h"
#include "cuda/warp_gather.h"

namespace aet::cuda {

template <class T>
AET_INLINE void atomic_add(T* to, T value) {
#ifdef __CUDA_ARCH__
  atomicAdd(to, value);
#else
  *to += value;
#endif
}

template <class Sampler>
struct MapGradient {
  using Real = typename Sampler::Real;
  using Index = typename Sampler::Index;

  Warp job;
  const Map<Real>* maps;
  Sums<9>* parts;

  AET_INLINE Sums<9> operator()(const Place& place) const {
    const Sampler pixels(job, maps[place.row], place.row);
    Real grad_map[9] = {};
    for (ThreadPixels<Index> at(place, job.destination); at.more(); at.next()) {
      pixels.backward_to_map(at.v, at.u, grad_map);
    }
    return as_sums(grad_map);
  }
  AET_INLINE void finish(const Place& place, const Sums<9>& sums) const {
    parts[place.block_in_grid()] = sums;
  }
};

struct StoreMatrixGradient {
  Array matrices, grad_matrices;
  bool given;

  AET_INLINE void operator()(int64_t image, const Sums<9>& grad_map) const {
    store_matrix_gradient(invert(matrices, image, given), grad_map, grad_matrices, image);
  }
};

// `Sum::of(start, image)` gives the function that adds to that image's gradient.
template <class Sampler, class Sum>
struct SourceGradient {
  using Index = typename Sampler::Index;

  WarpBackward job;
  const Map<typename Sampler::Real>* maps;
  Sum sum;
  const Reach* reaches;  // If present, they say which images have been gathered instead.

  AET_INLINE void operator()(const Place& place) const {
    if (reaches && reaches[place.row].small) return;
    const Sampler pixels(job.warp, maps[place.row], place.row);
    const auto add = sum.of(place.row * job.grad_source.image_stride, place.row);
    for (ThreadPixels<Index> at(place, job.warp.destination); at.more(); at.next()) {
      pixels.backward_to_source(at.v, at.u, job.grad_source, add);
    }
  }
};

// Floating-point atomics: quick, but rounded in whatever order the threads arrive.
struct FloatSum {
  Array sums;

  AET_INLINE FloatSum of(int64_t start, int64_t) const { return {sums.advanced(start)}; }

  template <class Index, class Real>
  AET_INLINE void operator()(Index offset, Real value) const {
    if (sizeof(Real) == 8 && sums.dtype == Dtype::kFloat64) {
      atomic_add(static_cast<double*>(sums.data) + offset, double(value));
    } else {
      atomic_add(static_cast<float*>(sums.data) + offset, float(value));
    }
  }
};

// Integer atomics, whose sum has no order. No gradient of an image exceeds the sum of the magnitudes that
// come in for it, or 1.9 times that with bicubic weights, so that bound sets the position of the binary
// point.
struct FixedPointSum {
  unsigned long long* sums;
  const double* bounds;

  static AET_INLINE double scale(double bound) {
    return bound <= DBL_MAX ? std::ldexp(1.0, 61 - std::ilogb(larger(bound, 0x1p-900))) : 0;
  }

  struct Adder {
    unsigned long long* sums;
    double scale;

    template <class Index, class Real>
    AET_INLINE void operator()(Index offset, Real value) const {
      if (scale != 0) atomic_add(sums + offset, static_cast<unsigned long long>(std::llrint(value * scale)));
    }
  };

  AET_INLINE Adder of(int64_t start, int64_t image) const { return {sums + start, scale(bounds[image])}; }
};

template <class Index>
struct Magnitudes {
  Images grad;
  Sums<1>* parts;

  AET_INLINE Sums<1> operator()(const Place& place) const {
    double sum = 0;
    for (ThreadPixels<Index> at(place, grad); at.more(); at.next()) {
      for (Index channel = 0; channel < Index(grad.channels); ++channel) {
        sum += std::fabs(grad.image(place.row).load<double>(grad.offset(channel, at.v, at.u)));
      }
    }
    return {{sum}};
  }
  AET_INLINE void finish(const Place& place, const Sums<1>& sum) const { parts[place.block_in_grid()] = sum; }
};

// An image whose incoming gradient is not finite gets NaN throughout.
struct FromFixedPoint {
  FixedPointSum fixed;
  Images grad;

  AET_INLINE void operator()(const Place& place) const {
    if (place.thread_in_row() >= grad.channels * grad.height * grad.width) return;
    const int64_t index = place.row * grad.image_stride + place.thread_in_row();
    const double scale = FixedPointSum::scale(fixed.bounds[place.row]);
    grad.array.store(index,
                     scale != 0 ? double(static_cast<long long>(fixed.sums[index])) / scale : double(NAN));
  }
};

}  // namespace aet::cuda
