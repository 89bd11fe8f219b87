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

// The bits of `method`: a Mode, then three flags.
constexpr int64_t kModeBits = 3, kAntialiasBit = 4, kInvertedBit = 8, kValidateBit = 16;

// An int32 or int64 is too exact for a float, so it travels as this many channels of int16.
inline int pieces_of(const Tensor& tensor) {
  return tensor.scalar_type() == ScalarType::Long ? 4 : tensor.scalar_type() == ScalarType::Int ? 2 : 1;
}

inline Array pixel_array(const Tensor& tensor, const void* data) {
  void* const pixels = const_cast<void*>(data);
  switch (tensor.scalar_type()) {
    case ScalarType::Bool: return {pixels, Dtype::kUint8};
    case ScalarType::UInt16: return {pixels, Dtype::kUint16};
    case ScalarType::Short:
    case ScalarType::Int:
    case ScalarType::Long: return {pixels, Dtype::kInt16};
    default: return {pixels, dtype_of(tensor)};
  }
}

inline Images channel_in_pieces(const Images& x, int64_t channel, int pieces) {
  return {x.array.advanced(channel * x.channel_stride * pieces),
          x.count,
          pieces,
          x.height,
          x.width,
          x.image_stride * pieces,
          1,
          x.row_stride * pieces,
          x.column_stride * pieces};
}

// Keeps alive the contiguous copies that `warp` points into. Its destination is left for the caller.
struct WarpInputs {
  Warp warp{};
  Tensor matrices;
  OptionalTensor fills;

  WarpInputs(const Tensor& images, const Tensor& given_matrices, const OptionalTensor& given_fills,
             double fill, int64_t method, int64_t padding)
      : matrices(contiguous_beside(images, "matrices", given_matrices, {images.size(0), 3, 3})) {
    STD_TORCH_CHECK(
        0 <= method && method < 2 * kValidateBit && (method & kModeBits) < 3 && 0 <= padding && padding < 3,
        "no such method or padding");
    warp.source = as_images(images, pixel_array(images, images.const_data_ptr()));
    warp.matrices = input_array(matrices);
    warp.sampling = {Mode(method & kModeBits), Padding(padding), bool(method & kAntialiasBit)};
    warp.inverted = method & kInvertedBit;
    warp.fill.all = fill;
    if (given_fills) {
      fills = contiguous_beside(images, "fills", *given_fills, {warp.source.channels});
      warp.fill.each = pixel_array(*fills, fills->const_data_ptr());
    }
  }
};

template <class Backend>
void write_warp(const Tensor& result, const Tensor& images, WarpInputs& inputs, bool validate) {
  Warp& warp = inputs.warp;
  if (validate) {
    STD_TORCH_CHECK(images.is_cpu(), "only matrices on the CPU can be validated in the same call");
    for (int64_t image = 0; image < warp.source.count; ++image) {
      STD_TORCH_CHECK(warp.inverse(image).valid, "a matrix is not invertible");
    }
  }
  const int pieces = pieces_of(images);
  STD_TORCH_CHECK(inputs.fills ? pieces_of(*inputs.fills) == pieces : pieces == 1,
                  "the dtype of fills does not fit the images");
  warp.destination = as_images(result, pixel_array(result, result.mutable_data_ptr()));
  if (result.numel() == 0) return;
  Backend backend(images);
  if (pieces == 1) return backend.run(warp);
  for (int64_t channel = 0; channel < warp.source.channels; ++channel) {
    Warp part = warp;
    part.source = channel_in_pieces(warp.source, channel, pieces);
    part.destination = channel_in_pieces(warp.destination, channel, pieces);
    part.fill.each = warp.fill.each.advanced(channel * pieces);
    backend.run(part);
  }
}

template <class Backend>
Tensor warp_perspective(const Tensor& images, const Tensor& matrices, const OptionalTensor& fills,
                        double fill, int64_t method, int64_t padding, bool channels_last, int64_t height,
                        int64_t width) {
  WarpInputs inputs(images, matrices, fills, fill, method, padding);
  const Images& source = inputs.warp.source;
  Tensor result =
      allocate(images, {source.count, source.channels, height, width}, images.scalar_type(), channels_last);
  Backend::prepare(result);
  write_warp<Backend>(result, images, inputs, method & kValidateBit);
  return result;
}

template <class Backend>
void warp_perspective_into(const Tensor& out, const Tensor& images, const Tensor& matrices,
                           const OptionalTensor& fills, double fill, int64_t method, int64_t padding) {
  WarpInputs inputs(images, matrices, fills, fill, method, padding);
  STD_TORCH_CHECK(out.dim() == 4 && out.scalar_type() == images.scalar_type(),
                  "expected out to be N x C x H x W, in the dtype of the images");
  check_beside(images, "out", out, {images.size(0), images.size(1), out.size(2), out.size(3)});
  write_warp<Backend>(out, images, inputs, method & kValidateBit);
}

// The images' gradient is a sum, so it is float32 at least; autograd casts it to their dtype.
template <class Backend>
std::tuple<OptionalTensor, OptionalTensor> warp_perspective_backward(const Tensor& grad, const Tensor& images,
                                                                     const Tensor& matrices,
                                                                     const OptionalTensor& fills, double fill,
                                                                     int64_t method, int64_t padding,
                                                                     bool channels_last, bool for_images,
                                                                     bool for_matrices, bool deterministic) {
  const WarpInputs inputs(images, matrices, fills, fill, method, padding);
  WarpBackward job{inputs.warp, {}, {}, deterministic};
  const Images& incoming = job.warp.destination = as_images(grad, input_array(grad));
  check_beside(images, "grad", grad, {images.size(0), images.size(1), incoming.height, incoming.width});
  STD_TORCH_CHECK(grad.scalar_type() == images.scalar_type(), "expected grad in the dtype of the images");

  OptionalTensor grad_images, grad_matrices;
  if (for_images) {
    grad_images =
        allocate(images, images.sizes(), promote(images.scalar_type(), ScalarType::Float), channels_last);
    job.grad_source = as_images(*grad_images, whole_output<Backend>(*grad_images));
  }
  if (for_matrices) {
    grad_matrices = allocate(images, matrices.sizes(), matrices.scalar_type());
    job.grad_matrices = output_array(*grad_matrices);
  }
  if (images.size(0)) Backend(images).run(job);
  return {grad_images, grad_matrices};
}

}  // namespace aet
