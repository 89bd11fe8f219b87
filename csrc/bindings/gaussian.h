#pragma once

#include <algorithm>

#include "bindings/tensors.h"
#include "math/elementwise.h"

namespace aet {

enum Reduction : int64_t { kNoReduction, kMean, kSum };

// Collects the operands of a formula in their order. Results are contiguous.
template <class Backend>
class ElementwiseCall {
 public:
  ElementwiseCall(const Tensor& reference, double scale)
      : reference_(reference), dtype_(reference.scalar_type()) {
    job_.count = reference.numel();
    job_.scale = scale;
  }

  void input(const char* name, const Tensor& tensor) {
    check_beside(reference_, name, tensor, reference_.sizes());
    const Shape strides = tensor.strides();
    const bool uniform =
        std::all_of(strides.begin(), strides.end(), [](int64_t stride) { return stride == 0; });
    if (uniform || tensor.is_contiguous()) return add(tensor, uniform);
    add(copies_.emplace_back(torch::stable::contiguous(tensor)), false);
  }

  void scalar(const char* name, const Tensor& tensor) {
    check_beside(reference_, name, tensor, {});
    add(tensor, true);
  }

  void noise(const Tensor& tensor) {
    if (tensor.scalar_type() != ScalarType::Long) return input("noise", tensor);
    check_beside(reference_, "the key", tensor, {});
    job_.key = static_cast<const int64_t*>(tensor.const_data_ptr());
  }

  // Of the inputs so far.
  ScalarType common_dtype() const { return dtype_; }

  Tensor output(ScalarType dtype) {
    Tensor result = allocate(reference_, reference_.sizes(), dtype);
    job_.outputs[outputs_++] = whole_output<Backend>(result);
    return result;
  }

  OptionalTensor gradient(const OptionalTensor& operand, bool wanted) {
    if (wanted) return output(operand->scalar_type());
    ++outputs_;
    return std::nullopt;
  }

  Tensor total(ScalarType dtype) {
    Tensor result = allocate(reference_, {}, dtype);
    job_.total = output_array(result);
    return result;
  }

  template <class Formula>
  void run() {
    job_.float64 = dtype_ == ScalarType::Double;
    if (job_.count) Backend(reference_).template run<Formula>(job_);
  }

 private:
  void add(const Tensor& tensor, bool uniform) {
    STD_TORCH_CHECK(tensor.scalar_type() != ScalarType::Byte, "expected floating-point operands");
    dtype_ = promote(dtype_, tensor.scalar_type());
    job_.inputs[inputs_++] = {input_array(tensor), uniform};
  }

  const Tensor& reference_;
  ScalarType dtype_;
  Elementwise job_{};
  int inputs_ = 0, outputs_ = 0;
  std::vector<Tensor> copies_;
};

template <class Backend>
Tensor reparameterize(const Tensor& mean, const Tensor& log_var, const Tensor& noise, double scale) {
  ElementwiseCall<Backend> call(mean, scale);
  call.input("mean", mean);
  call.input("log_var", log_var);
  call.noise(noise);
  Tensor sample = call.output(call.common_dtype());
  call.template run<Sample>();
  return sample;
}

template <class Backend>
std::tuple<Tensor, OptionalTensor> reparameterize_backward(const Tensor& grad, const Tensor& log_var,
                                                           const Tensor& noise, double scale,
                                                           bool for_noise) {
  ElementwiseCall<Backend> call(log_var, scale);
  call.input("grad", grad);
  call.input("log_var", log_var);
  call.noise(noise);
  std::tuple<Tensor, OptionalTensor> grads{call.output(log_var.scalar_type()),
                                           call.gradient(noise, for_noise)};
  call.template run<SampleBackward>();
  return grads;
}

inline double reduction_scale(int64_t reduction, int64_t count) {
  STD_TORCH_CHECK(kNoReduction <= reduction && reduction <= kSum, "no such reduction");
  return reduction == kMean && count ? 1.0 / double(count) : 1.0;
}

template <class Backend>
void add_likelihood_inputs(ElementwiseCall<Backend>& call, const Tensor& mean, const Tensor& log_var,
                           const Tensor& target, const OptionalTensor& mean_log_var,
                           const OptionalTensor& noise) {
  STD_TORCH_CHECK(mean_log_var.has_value() == noise.has_value(), "expected mean_log_var and noise together");
  call.input("mean", mean);
  call.input("log_var", log_var);
  call.input("target", target);
  if (noise) {
    call.input("mean_log_var", *mean_log_var);
    call.noise(*noise);
  }
}

template <class Backend>
Tensor gaussian_nll(const Tensor& mean, const Tensor& log_var, const Tensor& target,
                    const OptionalTensor& mean_log_var, const OptionalTensor& noise, int64_t reduction,
                    bool at_least_float32) {
  ElementwiseCall<Backend> call(mean, reduction_scale(reduction, mean.numel()));
  add_likelihood_inputs(call, mean, log_var, target, mean_log_var, noise);
  const ScalarType dtype =
      at_least_float32 ? promote(call.common_dtype(), ScalarType::Float) : call.common_dtype();
  Tensor loss = reduction == kNoReduction ? call.output(dtype) : call.total(dtype);
  if (reduction != kNoReduction && mean.numel() == 0)
    return torch::stable::fill_(loss, reduction == kMean ? NAN : 0);
  noise ? call.template run<Likelihood<true>>() : call.template run<Likelihood<false>>();
  return loss;
}

using LikelihoodGradients =
    std::tuple<OptionalTensor, OptionalTensor, OptionalTensor, OptionalTensor, OptionalTensor>;

template <class Backend>
LikelihoodGradients gaussian_nll_backward(const Tensor& grad, const Tensor& mean, const Tensor& log_var,
                                          const Tensor& target, const OptionalTensor& mean_log_var,
                                          const OptionalTensor& noise, int64_t reduction, int64_t wanted) {
  STD_TORCH_CHECK(0 <= wanted && wanted < (noise ? 32 : 8), "a gradient is wanted for an absent operand");
  ElementwiseCall<Backend> call(mean, reduction_scale(reduction, mean.numel()));
  reduction == kNoReduction ? call.input("grad", grad) : call.scalar("grad", grad);
  add_likelihood_inputs(call, mean, log_var, target, mean_log_var, noise);
  // Braces evaluate in order.
  LikelihoodGradients grads{call.gradient(mean, wanted & 1), call.gradient(log_var, wanted & 2),
                            call.gradient(target, wanted & 4), call.gradient(mean_log_var, wanted & 8),
                            call.gradient(noise, wanted & 16)};
  noise ? call.template run<LikelihoodBackward<true>>() : call.template run<LikelihoodBackward<false>>();
  return grads;
}

}  // namespace aet
