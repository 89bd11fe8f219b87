// The CPU backend: chooses the kernels and shares the work among torch's threads.
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <numeric>
#include <utility>

#include "bindings/register.h"
#include "cpu/instruction_sets.h"
#include "cpu/kernels.h"

namespace aet::cpu {
namespace {

using torch::stable::parallel_for;

// In the order of kInstructionSets.
const Kernels* const kVectorKernels[] = {
    &portable::kKernels,
#ifdef AET_X86
    &avx2::kKernels,
    &avx512::kKernels,
#endif
};
static_assert(std::size(kVectorKernels) == std::size(kInstructionSets));

// aet_ext.ops chooses on import.
std::atomic<int64_t> chosen_set{0};

void use_instruction_set(int64_t index) {
  STD_TORCH_CHECK(
      0 <= index && index < int64_t(std::size(kInstructionSets)) && kInstructionSets[index].supported(),
      "this processor lacks instruction set ", index);
  chosen_set = index;
}

const Kernels& kernels(bool vectorised) {
  return vectorised ? *kVectorKernels[chosen_set] : scalar::kKernels;
}

// How many items make it worth waking another thread.
int64_t grain(int64_t values_each) { return divide_up(1 << 15, larger<int64_t>(values_each, 1)); }

int64_t values_in(const Images& images) { return images.channels * images.height * images.width; }

struct Backend {
  explicit Backend(const Tensor&) {}

  // A large result is often fresh from the kernel, and faulting it in by small pages takes longer than
  // computing it. NumPy gives the same advice from the same size.
  static void prepare([[maybe_unused]] const Tensor& tensor) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHugePage = 2 << 20;
    const uintptr_t bytes = tensor.numel() * tensor.element_size(),
                    start = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
    if (bytes >= 2 * kHugePage) {
      const uintptr_t first = (start + kHugePage - 1) / kHugePage * kHugePage;
      madvise(reinterpret_cast<void*>(first), (start + bytes - first) / kHugePage * kHugePage, MADV_HUGEPAGE);
    }
#endif
  }

  template <class Job>
  void for_each(const Job& job) const {
    parallel_for(0, job.count, 2048, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) job(index);
    });
  }

  void run(const Warp& job) const {
    const auto warp = kernels(job.fits_32_bits()).warp;
    const Tiling tiling(job.destination);
    const int64_t tiles = job.source.count * tiling.count;
    const auto task = [&](int64_t index) {
      const Tile tile = tiling(index / tiling.count, index % tiling.count);
      return Task{tile, job.inverse(tile.image)};
    };
    parallel_for(0, tiles, grain(values_in(job.destination) / tiling.count), [&](int64_t begin, int64_t end) {
      Scratch scratch;
      Task next = task(begin);
      for (int64_t index = begin + 1; index < end; ++index) {
        const Task now = std::exchange(next, task(index));
        warp(job, now, &next, scratch);
      }
      warp(job, next, nullptr, scratch);
    });
  }

  // One thread takes a whole image, so every sum has one order.
  void run(const WarpBackward& job) const {
    const auto backward = kernels(job.fits_32_bits()).warp_backward;
    const Tiling tiling(job.warp.destination);
    const Images& grad = job.grad_source;
    parallel_for(0, job.warp.source.count, grain(values_in(job.warp.destination)),
                 [&](int64_t begin, int64_t end) {
                   Scratch scratch;
                   for (int64_t image = begin; image < end; ++image) {
                     if (grad.array.data)
                       std::memset(grad.image(image).data, 0, values_in(grad) * grad.array.element_size());
                     const Inverse inverse = job.warp.inverse(image);
                     Sums<9> grad_map{};
                     for (int64_t index = 0; index < tiling.count; ++index) {
                       backward(job, inverse, tiling(image, index), scratch, grad_map);
                     }
                     if (job.grad_matrices.data)
                       store_matrix_gradient(inverse, grad_map, job.grad_matrices, image);
                   }
                 });
  }

  void run(const Views& job) const {
    const auto views = kernels(job.fits_32_bits()).views;
    parallel_for(0, job.source.count, grain(values_in(job.original)), [&](int64_t begin, int64_t end) {
      Scratch scratch;
      for (int64_t image = begin; image < end; ++image) {
        views(job, job.matrices.data ? invert(job.matrices, image) : Inverse{}, image, scratch);
      }
    });
  }

  // Sums are taken over fixed blocks, so that the thread count does not change their rounding.
  template <class Formula>
  void run(const Elementwise& job) const {
    constexpr int64_t kBlock = 1 << 13;
    const auto apply = std::get<FormulaKernel<Formula>>(kernels(!job.float64).formulas).run;
    std::vector<double> sums(divide_up(job.count, kBlock));
    parallel_for(0, int64_t(sums.size()), grain(kBlock), [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        sums[block] = apply(job, block * kBlock, smaller(job.count, (block + 1) * kBlock));
      }
    });
    if (job.total.data) job.total.store(0, std::accumulate(sums.begin(), sums.end(), 0.0));
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(aet_ext, CPU, library) { register_kernels<Backend>(library); }

STABLE_TORCH_LIBRARY_IMPL(aet_ext, CompositeExplicitAutograd, library) {
  library.impl("use_instruction_set", TORCH_BOX(&use_instruction_set));
}

}  // namespace aet::cpu
