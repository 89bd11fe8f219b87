#pragma once

#include "bindings/tensors.h"
#include "math/views.h"

namespace aet {

// `views` arrives with its results, and with its matrices and fill if it has a transformed view.
template <class Backend>
void fill_views(Views views, const Tensor& images, const Tensor& given_crops, const Tensor& given_mean,
                const Tensor& given_std) {
  views.source = as_images(images, input_array(images));
  STD_TORCH_CHECK(given_crops.scalar_type() == ScalarType::Int, "expected int32 crops");
  const Tensor crops = contiguous_beside(images, "crops", given_crops, {views.source.count, 3});
  const Tensor mean = contiguous_beside(images, "mean", given_mean, {views.source.channels});
  const Tensor std = contiguous_beside(images, "std", given_std, {views.source.channels});
  views.crops = static_cast<const Crop*>(crops.const_data_ptr());
  views.mean = input_array(mean);
  views.std = input_array(std);
  if (images.numel()) Backend(images).run(views);
}

template <class Backend>
Tensor sample_crops(const Tensor& images, const Tensor& crops, const Tensor& mean, const Tensor& std,
                    int64_t height, int64_t width, ScalarType dtype, bool channels_last) {
  Tensor original = allocate(images, {images.size(0), images.size(1), height, width}, dtype, channels_last);
  Views views{};
  views.original = as_images(original, whole_output<Backend>(original));
  fill_views<Backend>(views, images, crops, mean, std);
  return original;
}

template <class Backend>
std::tuple<Tensor, Tensor> sample_views(const Tensor& images, const Tensor& crops, const Tensor& mean,
                                        const Tensor& std, const Tensor& given_matrices, double fill,
                                        int64_t height, int64_t width, ScalarType dtype, bool channels_last) {
  const Tensor matrices = contiguous_beside(images, "matrices", given_matrices, {images.size(0), 3, 3});
  Tensor original = allocate(images, {images.size(0), images.size(1), height, width}, dtype, channels_last);
  Tensor transformed = allocate(images, original.sizes(), dtype, channels_last);
  Views views{};
  views.original = as_images(original, whole_output<Backend>(original));
  views.transformed = as_images(transformed, whole_output<Backend>(transformed));
  views.matrices = input_array(matrices);
  views.fill = fill;
  fill_views<Backend>(views, images, crops, mean, std);
  return {original, transformed};
}

}  // namespace aet
