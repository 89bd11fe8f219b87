#pragma once

#include "bindings/tensors.h"
#include "math/homography.h"

namespace aet {

struct PointInputs {
  int64_t count;
  Tensor source, destination;

  PointInputs(const Tensor& from, const Tensor& to)
      : count(from.size(0)),
        source(contiguous_beside(from, "source", from, {count, 4, 2})),
        destination(contiguous_beside(from, "destination", to, {count, 4, 2})) {}

  PointPairs pairs() const { return {input_array(source), input_array(destination)}; }
};

template <class Backend>
Tensor homography_from_points(const Tensor& source, const Tensor& destination) {
  const PointInputs points(source, destination);
  Tensor matrices =
      allocate(source, {points.count, 3, 3}, promote(source.scalar_type(), destination.scalar_type()));
  Backend(source).for_each(Homography{points.count, points.pairs(), output_array(matrices)});
  return matrices;
}

template <class Backend>
std::tuple<Tensor, Tensor> homography_from_points_backward(const Tensor& given_grad, const Tensor& source,
                                                           const Tensor& destination) {
  const PointInputs points(source, destination);
  const Tensor grad = contiguous_beside(source, "grad", given_grad, {points.count, 3, 3});
  Tensor grad_source = allocate(source, source.sizes(), source.scalar_type());
  Tensor grad_destination = allocate(source, source.sizes(), destination.scalar_type());
  const PointPairs grad_points{output_array(grad_source), output_array(grad_destination)};
  Backend(source).for_each(
      HomographyBackward{16 * points.count, points.pairs(), grad_points, input_array(grad)});
  return {grad_source, grad_destination};
}

}  // namespace aet
