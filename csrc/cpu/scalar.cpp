// One pixel or element at a time, in float64 with 64-bit offsets.
#include "cpu/kernels.h"
#include "math/filtered_warp.h"

namespace aet::cpu {

float load_float(const Array& array, int64_t index) { return array.load<float, AnyPixel>(index); }

namespace scalar {
namespace {

struct TilePixels {
  Tile tile;
  int64_t u = tile.left, v = tile.top;

  bool more() const { return v < tile.top + tile.height; }
  void next() {
    if (++u == tile.left + tile.width) u = tile.left, ++v;
  }
};

template <class Visit>
void for_each_pixel(const Tile& tile, const Visit& visit) {
  for (TilePixels at{tile}; at.more(); at.next()) visit(at.v, at.u);
}

template <class Sampler>
void warp_with(Sampler*, const Warp& job, const Task& task) {
  warp_pixels(Sampler(job, task.inverse.map, task.tile.image), TilePixels{task.tile});
}

template <class T>
constexpr BilinearPixels<double, int64_t, T>* kBilinear = nullptr;

void warp(const Warp& job, const Task& task, const Task*, Scratch&) {
  if (job.sampling.two_taps()) {
    if (job.source.array.dtype == Dtype::kFloat32) return warp_with(kBilinear<float>, job, task);
    if (job.source.array.dtype == Dtype::kFloat64) return warp_with(kBilinear<double>, job, task);
    if (job.source.array.dtype == Dtype::kUint8) return warp_with(kBilinear<uint8_t>, job, task);
  }
  with_sampler<double, int64_t, AnyPixel>(job.sampling, [&](auto* kind) { warp_with(kind, job, task); });
}

template <class Sampler>
void backward_with(Sampler*, const WarpBackward& job, const Inverse& inverse, const Tile& tile,
                   Sums<9>& grad_map) {
  const Sampler pixels(job.warp, inverse.map, tile.image);
  if (job.grad_source.array.data) {
    const Array grad = job.grad_source.image(tile.image);
    const auto add = [&](int64_t offset, double value) {
      grad.store(offset, grad.load<double>(offset) + value);
    };
    for_each_pixel(tile,
                   [&](int64_t v, int64_t u) { pixels.backward_to_source(v, u, job.grad_source, add); });
  }
  if (job.grad_matrices.data) {
    for_each_pixel(tile, [&](int64_t v, int64_t u) { pixels.backward_to_map(v, u, grad_map.value); });
  }
}

void warp_backward(const WarpBackward& job, const Inverse& inverse, const Tile& tile, Scratch&,
                   Sums<9>& grad_map) {
  with_sampler<double, int64_t, AnyPixel>(
      job.warp.sampling, [&](auto* kind) { backward_with(kind, job, inverse, tile, grad_map); });
}

void views(const Views& job, const Inverse& inverse, int64_t image, Scratch&) {
  for_each_pixel({image, 0, 0, job.original.height, job.original.width}, [&](int64_t v, int64_t u) {
    view_pixel<double, int64_t, AnyType>(job, inverse.map, image, v, u);
  });
}

template <class Formula>
double apply(const Elementwise& job, int64_t begin, int64_t end) {
  double sum = 0;
  for (int64_t quad = begin / kQuad; quad < divide_up(end, kQuad); ++quad) {
    sum += apply_to_quad<Formula, double>(job, quad, single_access(job, quad));
  }
  return sum;
}

}  // namespace

const Kernels kKernels = {
    warp,
    warp_backward,
    views,
    {{apply<Sample>},
     {apply<SampleBackward>},
     {apply<Likelihood<false>>},
     {apply<Likelihood<true>>},
     {apply<LikelihoodBackward<false>>},
     {apply<LikelihoodBackward<true>>}},
};

}  // namespace scalar
}  // namespace aet::cpu
