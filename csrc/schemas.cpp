// Every operator's signature. aet_ext/ops adds the checks, the shape functions and the derivatives.
//
// A `noise` argument is the noise itself or, if it is int64, the key to make it from. A gradient that is
// not asked for comes back as None. bindings/warp.h lists the bits of `method`.
#include <torch/csrc/stable/library.h>

STABLE_TORCH_LIBRARY(aet_ext, library) {
  library.def("invertible(Tensor matrices) -> Tensor");
  library.def(
      "warp_perspective(Tensor images, Tensor matrices, Tensor? fills, float fill, int method, int padding, "
      "bool channels_last, SymInt height, SymInt width) -> Tensor");
  library.def(
      "warp_perspective_into(Tensor(a!) out, Tensor images, Tensor matrices, Tensor? fills, float fill, "
      "int method, int padding) -> ()");
  library.def(
      "warp_perspective_backward(Tensor grad, Tensor images, Tensor matrices, Tensor? fills, float fill, "
      "int method, int padding, bool channels_last, bool for_images, bool for_matrices, bool deterministic) "
      "-> (Tensor?, Tensor?)");

  library.def(
      "sample_views(Tensor images, Tensor crops, Tensor mean, Tensor std, Tensor matrices, float fill, "
      "SymInt height, SymInt width, ScalarType dtype, bool channels_last) -> (Tensor, Tensor)");
  library.def(
      "sample_crops(Tensor images, Tensor crops, Tensor mean, Tensor std, SymInt height, SymInt width, "
      "ScalarType dtype, bool channels_last) -> Tensor");

  library.def("homography_from_points(Tensor source, Tensor destination) -> Tensor");
  library.def(
      "homography_from_points_backward(Tensor grad, Tensor source, Tensor destination) -> (Tensor, Tensor)");

  library.def("reparameterize(Tensor mean, Tensor log_var, Tensor noise, float scale) -> Tensor");
  library.def(
      "reparameterize_backward(Tensor grad, Tensor log_var, Tensor noise, float scale, bool for_noise) "
      "-> (Tensor, Tensor?)");

  // With `mean_log_var` and `noise`, a sample about `mean` takes the place of `mean`.
  library.def(
      "gaussian_nll(Tensor mean, Tensor log_var, Tensor target, Tensor? mean_log_var, Tensor? noise, "
      "int reduction, bool at_least_float32) -> Tensor");
  // Bit i of `wanted` asks for the gradient of operand i.
  library.def(
      "gaussian_nll_backward(Tensor grad, Tensor mean, Tensor log_var, Tensor target, Tensor? mean_log_var, "
      "Tensor? noise, int reduction, int wanted) -> (Tensor?, Tensor?, Tensor?, Tensor?, Tensor?)");

  library.def("use_instruction_set(int index) -> ()");
}
