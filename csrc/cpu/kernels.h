// The units of work that a thread is given. cpu/vector implements them in float32, once for each
// instruction set. cpu/scalar.cpp implements them for float64 and for what vectors cannot help.
#pragma once

#include <tuple>

#include "cpu/scratch.h"
#include "math/elementwise.h"
#include "math/views.h"

namespace aet::cpu {

// Its window then takes a fraction of the second-level cache.
constexpr int kLargestTile = 128;

// A rectangle of one image.
struct Tile {
  int64_t image, top, left, height, width;
};

// Cuts an image into nearly equal tiles. The cut never depends on the thread count, so neither do results.
struct Tiling {
  int64_t height, width, tile_height, tile_width, across, count;

  AET_INLINE explicit Tiling(const Images& images)
      : height(images.height),
        width(images.width),
        tile_height(side(height)),
        tile_width(side(width)),
        across(divide_up(width, tile_width)),
        count(across * divide_up(height, tile_height)) {}

  AET_INLINE Tile operator()(int64_t image, int64_t index) const {
    const int64_t top = index / across * tile_height, left = index % across * tile_width;
    return {image, top, left, smaller(tile_height, height - top), smaller(tile_width, width - left)};
  }

  // A whole number of the widest vectors.
  static AET_INLINE int64_t side(int64_t length) {
    return divide_up(divide_up(length, divide_up(length, kLargestTile)), 16) * 16;
  }
};

struct Task {
  Tile tile;
  Inverse inverse;
};

// Applies a formula to [begin, end), where `begin` is a multiple of 64, and returns the first output's sum.
template <class Formula>
struct FormulaKernel {
  double (*run)(const Elementwise& job, int64_t begin, int64_t end);
};

struct Kernels {
  // `next` is the task that this thread will take after this one, if any.
  void (*warp)(const Warp& job, const Task& task, const Task* next, Scratch& scratch);
  // Adds to the source's gradient and to `grad_map`.
  void (*warp_backward)(const WarpBackward& job, const Inverse& inverse, const Tile& tile, Scratch& scratch,
                        Sums<9>& grad_map);
  void (*views)(const Views& job, const Inverse& inverse, int64_t image, Scratch& scratch);
  std::tuple<FormulaKernel<Sample>, FormulaKernel<SampleBackward>, FormulaKernel<Likelihood<false>>,
             FormulaKernel<Likelihood<true>>, FormulaKernel<LikelihoodBackward<false>>,
             FormulaKernel<LikelihoodBackward<true>>>
      formulas;
};

// clang-format off
namespace scalar { extern const Kernels kKernels; }
namespace portable { extern const Kernels kKernels; }
namespace avx2 { extern const Kernels kKernels; }
namespace avx512 { extern const Kernels kKernels; }
// clang-format on

// For cpu/vector, which must not compile its own copy of the conversions from half precision.
float load_float(const Array& array, int64_t index);

}  // namespace aet::cpu
