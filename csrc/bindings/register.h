// Implements the operators that every device has on a backend, which is a class with:
//
//   Backend(tensor)        to work on that tensor's device
//   prepare(tensor)        static: for a new result that is about to be written whole
//   for_each(job)          calls job(i) for each i below job.count
//   run(job)               for a Warp, a WarpBackward or Views
//   run<Formula>(job)      for an Elementwise
#pragma once

#include <torch/csrc/stable/library.h>

#include "bindings/gaussian.h"
#include "bindings/homography.h"
#include "bindings/views.h"
#include "bindings/warp.h"

namespace aet {

template <class Backend>
void register_kernels(torch::stable::detail::StableLibrary& library) {
  library.impl("invertible", TORCH_BOX(&invertible<Backend>));
  library.impl("warp_perspective", TORCH_BOX(&warp_perspective<Backend>));
  library.impl("warp_perspective_into", TORCH_BOX(&warp_perspective_into<Backend>));
  library.impl("warp_perspective_backward", TORCH_BOX(&warp_perspective_backward<Backend>));
  library.impl("sample_views", TORCH_BOX(&sample_views<Backend>));
  library.impl("sample_crops", TORCH_BOX(&sample_crops<Backend>));
  library.impl("homography_from_points", TORCH_BOX(&homography_from_points<Backend>));
  library.impl("homography_from_points_backward", TORCH_BOX(&homography_from_points_backward<Backend>));
  library.impl("reparameterize", TORCH_BOX(&reparameterize<Backend>));
  library.impl("reparameterize_backward", TORCH_BOX(&reparameterize_backward<Backend>));
  library.impl("gaussian_nll", TORCH_BOX(&gaussian_nll<Backend>));
  library.impl("gaussian_nll_backward", TORCH_BOX(&gaussian_nll_backward<Backend>));
}

}  // namespace aet
