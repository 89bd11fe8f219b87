// Between torch's tensors and the plain structures of math/.
//
// aet_ext/ops gives users their error messages. The checks in bindings/ keep a direct call of
// torch.ops.aet_ext within its memory, and run first because an error inside a parallel loop loses its text.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <vector>

#include "math/storage.h"

namespace aet {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

inline Dtype dtype_of(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case ScalarType::Float: return Dtype::kFloat32;
    case ScalarType::Double: return Dtype::kFloat64;
    case ScalarType::Half: return Dtype::kFloat16;
    case ScalarType::BFloat16: return Dtype::kBFloat16;
    default:
      STD_TORCH_CHECK(tensor.scalar_type() == ScalarType::Byte, "expected a floating-point or uint8 tensor");
      return Dtype::kUint8;
  }
}

inline ScalarType promote(ScalarType a, ScalarType b) {
  if (a == b) return a;
  return a == ScalarType::Double || b == ScalarType::Double ? ScalarType::Double : ScalarType::Float;
}

inline Array input_array(const Tensor& tensor) {
  return {const_cast<void*>(tensor.const_data_ptr()), dtype_of(tensor)};
}

// An empty result gets no pointer, so kernels pass it by.
inline Array output_array(const Tensor& tensor) {
  return {tensor.numel() ? tensor.mutable_data_ptr() : nullptr, dtype_of(tensor)};
}

// Of a new result that is about to be written whole.
template <class Backend>
Array whole_output(const Tensor& tensor) {
  Backend::prepare(tensor);
  return output_array(tensor);
}

inline Images as_images(const Tensor& tensor, Array array) {
  STD_TORCH_CHECK(tensor.dim() == 4, "expected N x C x H x W, got ", tensor.dim(), " dimensions");
  const Shape size = tensor.sizes(), stride = tensor.strides();
  STD_TORCH_CHECK(size[2] > 0 && size[3] > 0, "expected at least 1 x 1 pixels");
  return {array, size[0], size[1], size[2], size[3], stride[0], stride[1], stride[2], stride[3]};
}

inline void check_beside(const Tensor& reference, const char* name, const Tensor& tensor, Shape shape) {
  STD_TORCH_CHECK(tensor.sizes().equals(shape), "the shape of ", name, " does not fit the other arguments");
  STD_TORCH_CHECK(tensor.device() == reference.device(), name,
                  " is on another device than the other arguments");
}

// Checked, and copied only if it is not contiguous.
inline Tensor contiguous_beside(const Tensor& reference, const char* name, const Tensor& tensor,
                                Shape shape) {
  check_beside(reference, name, tensor, shape);
  return tensor.is_contiguous() ? tensor : torch::stable::contiguous(tensor);
}

inline Tensor allocate(const Tensor& beside, Shape shape, ScalarType dtype, bool channels_last = false) {
  constexpr int64_t kSmall = 1 << 20;
  constexpr size_t kMostDimensions = 8;
  if (!channels_last && shape.size() <= kMostDimensions && beside.is_cpu()) {
    int64_t strides[kMostDimensions] = {}, count = 1;
    for (size_t i = shape.size(); i-- > 0 && count <= kSmall;) {
      strides[i] = count, count *= shape[i] > 0 ? smaller(shape[i], kSmall + 1) : kSmall + 1;
    }
    // Directly, since finding `empty` by name takes longer than a small kernel.
    if (count <= kSmall) {
      AtenTensorHandle handle;
      const int32_t code = int32_t(torch::stable::detail::to<int32_t>(torch::stable::detail::from(dtype)));
      TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(int64_t(shape.size()), shape.data(), strides, code,
                                                      aoti_torch_device_type_cpu(), -1, &handle));
      return Tensor(handle);
    }
  }
  // Through the dispatcher, so that running out of memory raises torch's own error.
  using torch::headeronly::MemoryFormat;
  return torch::stable::empty(shape, dtype, std::nullopt, beside.device(), std::nullopt,
                              channels_last ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous);
}

}  // namespace aet
