// Which kernels each operator launches, and on what grid. Nothing here waits for the device.
//
// Device is constructed from a tensor, and has `launch(grid, kernel)` and `zero(data, bytes)`. It is a CUDA
// stream in library.cu, and a loop on the host in the tests.
#pragma once

#include "bindings/tensors.h"
#include "cuda/colour.h"
#include "cuda/elementwise.h"
#include "cuda/warp.h"
#include "cuda/warp_backward.h"

namespace aet::cuda {

template <class Device>
class Backend {
 public:
  explicit Backend(const Tensor& tensor) : beside_(tensor), device_(tensor) {}

  static Array output(const Tensor& tensor) { return output_array(tensor); }

  template <class Job>
  void for_each(const Job& job) {
    launch(1, divide_up(job.count, kThreads), EachItem<Job>{job});
  }

  void run(const Warp& job) {
    if (!job.fits_32_bits()) return warp<double, int64_t, AnyType>(job);
    switch (job.source.array.dtype) {
      case Dtype::kUint8: return warp<float, int32_t, uint8_t>(job);
      case Dtype::kFloat16: return warp<float, int32_t, Half>(job);
      case Dtype::kBFloat16: return warp<float, int32_t, BFloat16>(job);
      default: return warp<float, int32_t, float>(job);
    }
  }

  void run(const WarpBackward& job) {
    if (!job.fits_32_bits()) return warp_backward<double, int64_t, AnyType>(job);
    if (job.warp.source.array.dtype == Dtype::kFloat32) return warp_backward<float, int32_t, float>(job);
    warp_backward<float, int32_t, AnyType>(job);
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

  template <class Real>
  const Map<Real>* inverted(const Array& matrices, int64_t count) {
    Map<Real>* maps = temporary<Map<Real>>(count);
    for_each(InvertMatrices<Real>{count, matrices, maps});
    return maps;
  }

  template <class Real, class Index, class T>
  void warp(const Warp& job) {
    const int64_t count = job.source.count, tiles = tiles_of(job.destination);
    const Map<Real>* maps = inverted<Real>(job.matrices, count);
    if constexpr (!std::is_same_v<T, AnyType>) {
      if (job.source.channels == kColours) return launch(count, tiles, ColourWarp<T, kColours>{job, maps});
      if (job.source.channels == 1) return launch(count, tiles, ColourWarp<T, 1>{job, maps});
    }
    launch(count, tiles, WarpForward<Real, Index, T>{job, maps});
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

  template <class Real, class Index, class T>
  void map_gradient(const Warp& job, const Map<Real>* maps, Sums<9>* parts) {
    const int64_t count = job.source.count, tiles = tiles_of(job.destination);
    if constexpr (std::is_same_v<T, float>) {
      if (job.source.channels == kColours) return launch(count, tiles, ColourMapGradient{job, maps, parts});
    }
    launch(count, tiles, MapGradient<Real, Index, T>{job, maps, parts});
  }

  template <class Real, class Index, class T>
  void warp_backward(const WarpBackward& job) {
    const Images& grad = job.grad_source;
    const int64_t count = job.warp.source.count, tiles = tiles_of(job.warp.destination);
    const Map<Real>* maps = inverted<Real>(job.warp.matrices, count);
    if (job.grad_matrices.data) {
      Sums<9>* parts = temporary<Sums<9>>(count * tiles);
      map_gradient<Real, Index, T>(job.warp, maps, parts);
      launch(count, 1, Total<9, StoreMatrixGradient>{parts, tiles, {job.warp.matrices, job.grad_matrices}});
    }
    if (!grad.array.data) return;

    const int64_t values = grad.channels * grad.height * grad.width;
    if (!job.deterministic) {
      device_.zero(grad.array.data, count * values * grad.array.element_size());
      return launch(count, tiles, SourceGradient<Real, Index, T, FloatSum>{job, maps, {grad.array}});
    }
    Sums<1>* parts = temporary<Sums<1>>(count * tiles);
    double* bounds = temporary<double>(count);
    const FixedPointSum fixed{temporary<unsigned long long>(count * values), bounds};
    device_.zero(fixed.sums, count * values * sizeof(*fixed.sums));
    launch(count, tiles, Magnitudes<Index>{job.warp.destination, parts});
    launch(count, 1, Total<1, StoreSum>{parts, tiles, {{bounds, Dtype::kFloat64}}});
    launch(count, tiles, SourceGradient<Real, Index, T, FixedPointSum>{job, maps, fixed});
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
