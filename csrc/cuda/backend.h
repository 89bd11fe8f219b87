// Which kernels each operator launches, and on what grid. Nothing here waits for the device.
//
// Device is constructed from a tensor, and has `launch(grid, kernel)` and `zero(data, bytes)`. It is a CUDA
// stream in library.cu, and a loop on the host in the tests.
#pragma once

#include "bindings/tensors.h"
#include "cuda/colour.h"
#include "cuda/elementwise.h"
#include "cuda/warp.h"
#include "cuda/warp_across.h"
#include "math/filtered_warp.h"

namespace aet::cuda {

template <class Device>
class Backend {
 public:
  explicit Backend(const Tensor& tensor) : beside_(tensor), device_(tensor) {}

  static void prepare(const Tensor&) {}

  template <class Job>
  void for_each(const Job& job) {
    launch(1, divide_up(job.count, kThreads), EachItem<Job>{job});
  }

  // The plain warp has kernels for each common dtype. The rest look at the dtype as they run.
  void run(const Warp& job) {
    const auto forward = [&](auto* kind) { warp(kind, job); };
    if (!job.fits_32_bits()) return with_sampler<double, int64_t, AnyPixel>(job.sampling, forward);
    if (job.sampling.two_taps()) {
      switch (job.source.array.dtype) {
        case Dtype::kUint8: return plain_warp<uint8_t>(job);
        case Dtype::kFloat16: return plain_warp<Half>(job);
        case Dtype::kBFloat16: return plain_warp<BFloat16>(job);
        case Dtype::kFloat32: return plain_warp<float>(job);
        default: break;
      }
    }
    with_sampler<float, int32_t, AnyPixel>(job.sampling, forward);
  }

  void run(const WarpBackward& job) {
    const Sampling& sampling = job.warp.sampling;
    const auto backward = [&](auto* kind) { warp_backward(kind, job); };
    if (!job.fits_32_bits()) return with_sampler<double, int64_t, AnyType>(sampling, backward);
    if (sampling.two_taps() && job.warp.source.array.dtype == Dtype::kFloat32)
      return backward(kBilinear<float>);
    with_sampler<float, int32_t, AnyType>(sampling, backward);
  }

  void run(const Views& job) {
    if (!job.fits_32_bits()) return views<double, int64_t, AnyType>(job);
    if (job.source.array.dtype == Dtype::kUint8) return views<float, int32_t, uint8_t>(job);
    views<float, int32_t, AnyType>(job);
  }

  template <class Formula>
  void run(const Elementwise& job) {
    bool aligned = true, all_float32 = true, all_bfloat16 = true;
    const auto look_at = [&](const Array& array) {
      if (!array.data) return;
      aligned &= reinterpret_cast<uintptr_t>(array.data) % (kQuad * array.element_size()) == 0;
      all_float32 &= array.dtype == Dtype::kFloat32;
      all_bfloat16 &= array.dtype == Dtype::kBFloat16;
    };
    for (const Operand& input : job.inputs) look_at(input.uniform ? Array{} : input.array);
    for (const Array& result : job.outputs) look_at(result);

    if (job.float64) return apply<Formula, double, SingleAccess>(job);
    if (!aligned) return apply<Formula, float, SingleAccess>(job);
    if (all_float32) return apply<Formula, float, PacketAccess<float>>(job);
    if (all_bfloat16) return apply<Formula, float, PacketAccess<BFloat16>>(job);
    apply<Formula, float, PacketAccess<AnyType>>(job);
  }

 private:
  template <class Kernel>
  void launch(int64_t rows, int64_t blocks, const Kernel& kernel) {
    STD_TORCH_CHECK(blocks <= kMostBlocks, "too large for a CUDA grid");
    for (int64_t first = 0; first < rows && blocks > 0; first += kMostRows) {
      device_.launch(Grid{first, uint32_t(smaller(kMostRows, rows - first)), uint32_t(blocks)}, kernel);
    }
  }

  // From torch's allocator, which orders its reuse on the stream and serves graph capture.
  template <class T>
  T* temporary(int64_t count) {
    temporaries_.push_back(allocate(beside_, {count * int64_t(sizeof(T))}, ScalarType::Byte));
    return static_cast<T*>(temporaries_.back().mutable_data_ptr());
  }

  template <class T>
  static constexpr BilinearPixels<float, int32_t, T>* kBilinear = nullptr;

  template <class Real>
  const Map<Real>* inverted(const Array& matrices, int64_t count, bool given = false) {
    Map<Real>* maps = temporary<Map<Real>>(count);
    for_each(InvertMatrices<Real>{count, matrices, given, maps});
    return maps;
  }

  template <class Sampler>
  void warp(Sampler*, const Warp& job) {
    const int64_t count = job.source.count;
    const auto* maps = inverted<typename Sampler::Real>(job.matrices, count, job.inverted);
    launch(count, tiles_of(job.destination), WarpForward<Sampler>{job, maps});
  }

  template <class T>
  void plain_warp(const Warp& job) {
    const bool across = job.across_channels();
    if (!across && job.source.channels != kColours && job.source.channels != 1)
      return warp(kBilinear<T>, job);
    const int64_t count = job.source.count, tiles = tiles_of(job.destination);
    const Map<float>* maps = inverted<float>(job.matrices, count, job.inverted);
    if (across) return launch(count, blocks_across(job.destination), AcrossWarp<T>{job, maps});
    if (job.source.channels == 1) return launch(count, tiles, ColourWarp<T, 1>{job, maps});
    launch(count, tiles, ColourWarp<T, kColours>{job, maps});
  }

  template <class Real, class Index, class T>
  void views(const Views& job) {
    const int64_t count = job.source.count, tiles = tiles_of(job.original);
    const Map<Real>* maps = job.matrices.data ? inverted<Real>(job.matrices, count) : nullptr;
    if constexpr (std::is_same_v<T, uint8_t>) {
      if (maps && job.source.channels == kColours && job.original.array.dtype == Dtype::kFloat32) {
        return launch(count, tiles, ColourViews{job, maps});
      }
    }
    launch(count, tiles, BothViews<Real, Index, T>{job, maps});
  }

  template <class Sampler>
  static constexpr bool kGoesAcross = std::is_same_v<Sampler, BilinearPixels<float, int32_t, float>> ||
                                      std::is_same_v<Sampler, BilinearPixels<float, int32_t, AnyType>>;

  template <class Sampler, class Real>
  void map_gradient(const WarpBackward& backward, const Map<Real>* maps) {
    const Warp& job = backward.warp;
    const int64_t count = job.source.count;
    const bool across = kGoesAcross<Sampler> && job.across_channels();
    const int64_t blocks = across ? blocks_across(job.destination) : tiles_of(job.destination);
    const MapGradient<Sampler> general{job, maps, temporary<Sums<9>>(count * blocks)};
    const auto sum_with = [&](const auto& kernel) {
      launch(count, blocks, kernel);
      const StoreMatrixGradient store{job.matrices, backward.grad_matrices, job.inverted};
      launch(count, 1, Total<9, StoreMatrixGradient>{general.parts, blocks, store});
    };
    if constexpr (kGoesAcross<Sampler>) {
      if (across) return sum_with(AcrossMapGradient<Sampler>{general});
    }
    if constexpr (std::is_same_v<Sampler, BilinearPixels<float, int32_t, float>>) {
      if (job.source.channels == kColours) return sum_with(ColourMapGradient{job, maps, general.parts});
    }
    sum_with(general);
  }

  template <class Sampler, class Sum>
  void scatter(const SourceGradient<Sampler, Sum>& kernel) {
    const Images& incoming = kernel.job.warp.destination;
    if constexpr (kGoesAcross<Sampler>) {
      if (kernel.job.across_channels())
        return launch(incoming.count, blocks_across(incoming), AcrossSourceGradient<Sampler, Sum>{kernel});
    }
    launch(incoming.count, tiles_of(incoming), kernel);
  }

  template <class T>
  void gather(const GatherSourceGradient<T>& kernel) {
    const Images& grad = kernel.job.grad_source;
    if (kernel.job.across_channels()) return launch(grad.count, blocks_across(grad), AcrossGather<T>{kernel});
    launch(grad.count, tiles_of(grad), kernel);
  }

  // Gathers the images' gradient where it can, and zeroes the rest. Returns which images are done, if any.
  template <class Real>
  const Reach* gather_or_zero(const WarpBackward& job, const Map<Real>* maps) {
    const Images &grad = job.grad_source, &incoming = job.warp.destination;
    if constexpr (std::is_same_v<Real, float>) {
      const Sampling& sampling = job.warp.sampling;
      // A padded pixel may be the tap of any number of others, and in a much larger source most are of none.
      if (sampling.mode == Mode::kBilinear && !sampling.antialias && sampling.padding == Padding::kFill &&
          grad.height * grad.width <= 4 * incoming.height * incoming.width) {
        Reach* reaches = temporary<Reach>(grad.count);
        for_each(FindReaches{grad.count, maps, float(grad.width), float(grad.height), reaches});
        if (incoming.array.dtype == Dtype::kFloat32) {
          gather(GatherSourceGradient<float>{job, maps, reaches});
        } else {
          gather(GatherSourceGradient<AnyType>{job, maps, reaches});
        }
        return reaches;
      }
    }
    device_.zero(grad.array.data,
                 grad.count * grad.channels * grad.height * grad.width * grad.array.element_size());
    return nullptr;
  }

  template <class Sampler>
  void warp_backward(Sampler*, const WarpBackward& job) {
    using Index = typename Sampler::Index;
    const Warp& warp = job.warp;
    const Images& grad = job.grad_source;
    const int64_t count = warp.source.count, tiles = tiles_of(warp.destination);
    const auto* maps = inverted<typename Sampler::Real>(warp.matrices, count, warp.inverted);
    if (job.grad_matrices.data) map_gradient<Sampler>(job, maps);
    if (!grad.array.data) return;

    if (!job.deterministic) {
      const Reach* gathered = gather_or_zero(job, maps);
      return scatter(SourceGradient<Sampler, FloatSum>{job, maps, {grad.array}, gathered});
    }
    const int64_t values = grad.channels * grad.height * grad.width;
    Sums<1>* parts = temporary<Sums<1>>(count * tiles);
    double* bounds = temporary<double>(count);
    const FixedPointSum fixed{temporary<unsigned long long>(count * values), bounds};
    device_.zero(fixed.sums, count * values * sizeof(*fixed.sums));
    launch(count, tiles, Magnitudes<Index>{job.warp.destination, parts});
    launch(count, 1, Total<1, StoreSum>{parts, tiles, {{bounds, Dtype::kFloat64}}});
    scatter(SourceGradient<Sampler, FixedPointSum>{job, maps, fixed, nullptr});
    launch(count, divide_up(values, kThreads), FromFixedPoint{fixed, grad});
  }

  template <class Formula, class Real, class Access>
  void apply(const Elementwise& job) {
    const int64_t blocks = divide_up(job.count, kThreads * kQuadsEach * kQuad);
    Sums<1>* parts = job.total.data && blocks > 1 ? temporary<Sums<1>>(blocks) : nullptr;
    launch(1, blocks, ApplyFormula<Formula, Real, Access>{job, parts});
    if (parts) launch(1, 1, Total<1, StoreSum>{parts, blocks, {job.total}});
  }

  const Tensor& beside_;
  Device device_;
  std::vector<Tensor> temporaries_;
};

}  // namespace aet::cuda
