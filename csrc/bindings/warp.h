#pragma once

#include "bindings/tensors.h"
#include "math/warp.h"

namespace aet {

template <class Backend>
Tensor invertible(const Tensor& given) {
  const int64_t count = given.size(0);
  const Tensor matrices = contiguous_beside(given, "matrices", given, {count, 3, 3});
  Tensor result = allocate(matrices, {count}, ScalarType::Bool);
  Backend(matrices).for_each(
      Invertible{count, input_array(matrices), static_cast<bool*>(result.mutable_data_ptr())});
  return result;
}

// Keeps alive the contiguous copies that `warp` points into. Its destination is left for the caller.
struct WarpInputs {
  Warp warp{};
  Tensor matrices;
  OptionalTensor fills;

  WarpInputs(const Tensor& images, const Tensor& given_matrices, const OptionalTensor& given_fills,
             double fill, int64_t mode, int64_t padding)
      : matrices(contiguous_beside(images, "matrices", given_matrices, {images.size(0), 3, 3})) {
    STD_TORCH_CHECK(0 <= mode && mode < 2 && 0 <= padding && padding < 3, "no such mode or padding");
    warp.source = as_images(images, input_array(images));
    warp.matrices = input_array(matrices);
    warp.sampling = {mode == 1, Padding(padding)};
    warp.fill.all = fill;
    if (given_fills) {
      fills = contiguous_beside(images, "fills", *given_fills, {warp.source.channels});
      warp.fill.each = input_array(*fills);
    }
  }
};

template <class Backend>
Tensor warp_perspective(const Tensor& images, const Tensor& matrices, const OptionalTensor& fills,
                        double fill, int64_t mode, int64_t padding, bool channels_last, int64_t height,
                        int64_t width) {
  WarpInputs inputs(images, matrices, fills, fill, mode, padding);
  Warp& warp = inputs.warp;
  Tensor result = allocate(images, {warp.source.count, warp.source.channels, height, width},
                           images.scalar_type(), channels_last);
  warp.destination = as_images(result, Backend::output(result));
  if (result.numel()) Backend(images).run(warp);
  return result;
}

// The images' gradient is a sum, so it is float32 at least; autograd casts it to their dtype.
template <class Backend>
std::tuple<OptionalTensor, OptionalTensor> warp_perspective_backward(const Tensor& grad, const Tensor& images,
                                                                     const Tensor& matrices,
                                                                     const OptionalTensor& fills, double fill,
                                                                     int64_t mode, int64_t padding,
                                                                     bool channels_last, bool for_images,
                                                                     bool for_matrices, bool deterministic) {
  const WarpInputs inputs(images, matrices, fills, fill, mode, padding);
  WarpBackward job{inputs.warp, {}, {}, deterministic};
  const Images& incoming = job.warp.destination = as_images(grad, input_array(grad));
  check_beside(images, "grad", grad, {images.size(0), images.size(1), incoming.height, incoming.width});
  STD_TORCH_CHECK(grad.scalar_type() == images.scalar_type(), "expected grad in the dtype of the images");

  OptionalTensor grad_images, grad_matrices;
  if (for_images) {
    grad_images =
        allocate(images, images.sizes(), promote(images.scalar_type(), ScalarType::Float), channels_last);
    job.grad_source = as_images(*grad_images, Backend::output(*grad_images));
  }
  if (for_matrices) {
    grad_matrices = allocate(images, matrices.sizes(), matrices.scalar_type());
    job.grad_matrices = output_array(*grad_matrices);
  }
  if (images.size(0)) Backend(images).run(job);
  return {grad_images, grad_matrices};
}

}  // namespace aet
