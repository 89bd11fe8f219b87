// All that needs a real GPU: the stream, the launch and the sum over a block.
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cub/block/block_reduce.cuh>

#include "bindings/register.h"
#include "cuda/backend.h"

namespace aet::cuda {

// `cuobjdump -arch sm_90 -res-usage -sass` shows that the float32 warp's loop has no float64 arithmetic and
// no integer division, and that its planar stores fill whole sectors. Further from a copy's speed are uint8,
// with more to compute for each byte; the images' gradient, with 12 atomic additions a pixel; channels-last
// results, whose stores fill a third of each sector; and channel counts other than one and three.

// How many blocks must fit on a multiprocessor, which caps the registers. Kernels that do a little float64
// algebra for each image need registers more than they need company.
template <class Kernel>
constexpr int kResidentBlocks = 3;
template <class T, int kChannels>
constexpr int kResidentBlocks<ColourWarp<T, kChannels>> = 6;
template <>
constexpr int kResidentBlocks<ColourViews> = 4;
template <class Real, class Index, class Plain>
constexpr int kResidentBlocks<WarpForward<AntialiasedPixels<Real, Index, Plain>>> = 2;
template <class Real, class Index, class Plain>
constexpr int kResidentBlocks<MapGradient<AntialiasedPixels<Real, Index, Plain>>> = 1;
template <class Job>
constexpr int kResidentBlocks<EachItem<Job>> = 1;
template <int kCount, class Finish>
constexpr int kResidentBlocks<Total<kCount, Finish>> = 1;

template <class Kernel>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<Kernel>)
    run_threads(const __grid_constant__ Kernel kernel, int64_t first_row) {
  const Place place{first_row + blockIdx.y, blockIdx.x, gridDim.x, int(threadIdx.x)};
  using Result = decltype(kernel(place));
  if constexpr (std::is_void_v<Result>) {
    kernel(place);
  } else {
    using Reduce = cub::BlockReduce<Result, kThreads>;
    __shared__ typename Reduce::TempStorage storage;
    const Result sum = Reduce(storage).Sum(kernel(place));
    if (threadIdx.x == 0) kernel.finish(place, sum);
  }
}

namespace {

// Looked up, not linked, so that this library also builds against a torch without CUDA.
using GetStream = AOTITorchError (*)(int32_t device_index, void** stream);

GetStream find_get_stream() {
  void* torch_cuda = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* function = dlsym(torch_cuda ? torch_cuda : RTLD_DEFAULT, "aoti_torch_get_current_cuda_stream");
  STD_TORCH_CHECK(function,
                  "this torch has no aoti_torch_get_current_cuda_stream; install one built for CUDA");
  return reinterpret_cast<GetStream>(function);
}

void check(cudaError_t error) {
  STD_TORCH_CHECK(
      error != cudaErrorNoKernelImageForDevice,
      "aet_ext was not built for this GPU: rebuild with its compute capability in TORCH_CUDA_ARCH_LIST");
  STD_TORCH_CHECK(
      error != cudaErrorInsufficientDriver && error != cudaErrorUnsupportedPtxVersion,
      "aet_ext was built with a CUDA toolkit newer than the driver: update the driver, or rebuild "
      "with CUDA_HOME set to an older toolkit");
  STD_TORCH_CHECK(error == cudaSuccess, "CUDA error in aet_ext: ", cudaGetErrorString(error));
}

// The caller's current stream on the tensor's device.
class Stream {
 public:
  explicit Stream(const Tensor& tensor) : guard_(tensor.get_device_index()) {
    static const GetStream get_stream = find_get_stream();
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(get_stream(tensor.get_device_index(), &stream));
    stream_ = static_cast<cudaStream_t>(stream);
  }

  template <class Kernel>
  void launch(const Grid& grid, const Kernel& kernel) const {
    run_threads<<<dim3(grid.blocks, grid.rows), kThreads, 0, stream_>>>(kernel, grid.first_row);
    check(cudaGetLastError());
  }

  void zero(void* data, size_t bytes) const { check(cudaMemsetAsync(data, 0, bytes, stream_)); }

 private:
  torch::stable::accelerator::DeviceGuard guard_;
  cudaStream_t stream_;
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(aet_ext, CUDA, library) { register_kernels<Backend<Stream>>(library); }

}  // namespace aet::cuda
