// The CUDA backend with a loop in place of the GPU, registered over the CPU kernels. Everything but
// csrc/cuda/library.cu runs as it would on a card: the choice of kernel, the grid and each thread.
#include <cstring>

#include "bindings/register.h"
#include "cuda/backend.h"

// Lets the tests see that these kernels, and not the CPU's, are the ones that run.
extern "C" {
__attribute__((visibility("default"))) int64_t launches = 0;
}

namespace aet::cuda {
namespace {

struct Host {
  explicit Host(const Tensor&) {}

  template <class Kernel>
  void launch(const Grid& grid, const Kernel& kernel) const {
    static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4000, "not a kernel argument");
    STD_TORCH_CHECK(0 < grid.rows && grid.rows <= 65535 && 0 < grid.blocks && grid.blocks <= 2147483647u,
                    "CUDA would refuse this grid");
    ++launches;
    // Backwards, since a GPU promises no order.
    for (uint32_t row = grid.rows; row-- > 0;) {
      for (uint32_t block = grid.blocks; block-- > 0;) {
        run_block({grid.first_row + row, block, grid.blocks, kThreads}, kernel);
      }
    }
  }

  template <class Kernel>
  static void run_block(Place place, const Kernel& kernel) {
    using Result = decltype(kernel(place));
    if constexpr (std::is_void_v<Result>) {
      while (place.thread > 0) --place.thread, kernel(place);
    } else {
      Result sum{};
      while (place.thread > 0) --place.thread, sum = sum + kernel(place);
      kernel.finish(place, sum);
    }
  }

  void zero(void* data, size_t bytes) const { std::memset(data, 0, bytes); }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(aet_ext, CPU, library) { register_kernels<Backend<Host>>(library); }

}  // namespace aet::cuda
