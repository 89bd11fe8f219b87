// The operators of layer_jobs.h. Sums are taken over fixed blocks of pixels, and those are added in order,
// so the thread count changes no result.
#include <torch/csrc/stable/library.h>

#include "bindings/tensors.h"
#include "cpu/layer_jobs.h"

namespace aet::cpu {
namespace {

using torch::stable::parallel_for;

constexpr int64_t kBlockPixels = 128;
// How many values make it worth waking another thread.
constexpr int64_t kGrain = 1 << 16;

void check_map(const Tensor& map, const char* name, Shape shape, ScalarType dtype) {
  STD_TORCH_CHECK(shape.size() == 4 && map.sizes().equals(shape) && map.numel(), name,
                  " must be N x C x H x W, not empty, and fit the other arguments");
  STD_TORCH_CHECK(map.is_cpu() && map.scalar_type() == dtype, name, " has the wrong device or dtype");
  const int64_t strides[] = {shape[2] * shape[3] * shape[1], 1, shape[3] * shape[1], shape[1]};
  for (int i = 0; i < 4; ++i) {
    STD_TORCH_CHECK(shape[i] == 1 || map.strides()[i] == strides[i], name, " must be channels-last");
  }
}

void check_input(const Tensor& map) {
  const ScalarType dtype = map.scalar_type();
  STD_TORCH_CHECK(dtype == ScalarType::Float || dtype == ScalarType::BFloat16,
                  "expected float32 or bfloat16");
  check_map(map, "the input", map.sizes(), dtype);
}

const float* per_channel(const Tensor& map, const char* name, const Tensor& values) {
  check_beside(map, name, values, {map.size(1)});
  STD_TORCH_CHECK(values.scalar_type() == ScalarType::Float && values.is_contiguous(), name,
                  " must be contiguous float32");
  return static_cast<const float*>(values.const_data_ptr());
}

Tensor new_per_channel(const Tensor& map, const std::vector<float>& values) {
  Tensor result = allocate(map, {map.size(1)}, ScalarType::Float);
  std::copy(values.begin(), values.end(), static_cast<float*>(result.mutable_data_ptr()));
  return result;
}

void run(const Pooling& job, int64_t count, void (*kernel)(const Pooling&, int64_t, int64_t)) {
  parallel_for(0, count * job.small_height(), divide_up(kGrain, 2 * job.width * job.channels),
               [&](int64_t begin, int64_t end) { kernel(job, begin, end); });
}

std::tuple<Tensor, Tensor> max_pool(const Tensor& input) {
  check_input(input);
  const Shape size = input.sizes();
  const std::vector<int64_t> shape = {size[0], size[1], divide_up(size[2], 2), divide_up(size[3], 2)};
  Tensor output = allocate(input, shape, input.scalar_type(), true);
  Tensor winners = allocate(input, shape, ScalarType::Byte, true);
  uint8_t* places = static_cast<uint8_t*>(winners.mutable_data_ptr());
  run({input_array(input), output_array(output), places, size[2], size[3], size[1]}, size[0],
      layer_kernels().pool);
  return {output, winners};
}

Tensor max_pool_backward(const Tensor& grad, const Tensor& winners, int64_t height, int64_t width) {
  check_input(grad);
  const int64_t count = grad.size(0), channels = grad.size(1);
  check_map(winners, "winners", {count, channels, divide_up(height, 2), divide_up(width, 2)},
            ScalarType::Byte);
  check_map(grad, "grad", winners.sizes(), grad.scalar_type());
  Tensor result = allocate(grad, {count, channels, height, width}, grad.scalar_type(), true);
  uint8_t* places = static_cast<uint8_t*>(input_array(winners).data);
  run({output_array(result), input_array(grad), places, height, width, channels}, count,
      layer_kernels().unpool);
  return result;
}

struct Blocks {
  int64_t channels, pixels, count;

  explicit Blocks(const Tensor& map)
      : channels(map.size(1)), pixels(map.numel() / channels), count(divide_up(pixels, kBlockPixels)) {}

  int64_t start(int64_t block) const { return smaller(block * kBlockPixels, pixels); }

  template <class Visit>
  void share(const Visit& visit) const {
    parallel_for(0, count, divide_up(kGrain, kBlockPixels * channels), visit);
  }

  void map(const Norm& job, void (*kernel)(const Norm&, int64_t, int64_t)) const {
    share([&](int64_t begin, int64_t end) { kernel(job, start(begin), start(end)); });
  }

  // Two rows of `channels` for each block.
  std::vector<float> sums(const Norm& job, void (*kernel)(const Norm&, int64_t, int64_t, float*)) const {
    std::vector<float> found(2 * count * channels);
    share([&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) kernel(job, start(i), start(i + 1), &found[2 * i * channels]);
    });
    return found;
  }
};

// Each channel's mean, and its variance without Bessel's correction.
std::tuple<Tensor, Tensor> channel_moments(const Tensor& input) {
  check_input(input);
  const Blocks blocks(input);
  const int64_t channels = blocks.channels;
  Norm job{};
  job.input = input_array(input), job.channels = channels;
  const std::vector<float> sums = blocks.sums(job, layer_kernels().moments);
  std::vector<double> total(channels), squares(channels);
  for (int64_t block = 0; block < blocks.count; ++block) {
    const double pixels = double(blocks.start(block + 1) - blocks.start(block));
    const float* own = &sums[2 * block * channels];
    for (int64_t c = 0; c < channels; ++c) {
      const double mean = double(own[c]) - sums[c];  // About the first block's.
      total[c] += pixels * mean, squares[c] += own[channels + c] + pixels * mean * mean;
    }
  }
  std::vector<float> mean(channels), variance(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const double shift = total[c] / double(blocks.pixels);
    mean[c] = float(sums[c] + shift);
    variance[c] = float(larger(squares[c] / double(blocks.pixels) - shift * shift, 0.0));
  }
  return {new_per_channel(input, mean), new_per_channel(input, variance)};
}

// A job with the constants that it points to.
struct Normalising {
  Norm job{};
  std::vector<float> inverse_deviation, gain;

  Normalising(const Tensor& input, const Tensor& mean, const Tensor& variance, const Tensor& weight,
              const Tensor& bias, double epsilon) {
    check_input(input);
    const float *variances = per_channel(input, "variance", variance),
                *weights = per_channel(input, "weight", weight);
    job.input = input_array(input), job.channels = input.size(1);
    for (int64_t c = 0; c < job.channels; ++c) {
      inverse_deviation.push_back(float(1 / std::sqrt(variances[c] + epsilon)));
      gain.push_back(weights[c] * inverse_deviation[c]);
    }
    job.centre = per_channel(input, "mean", mean), job.gain = gain.data();
    job.shift = per_channel(input, "bias", bias);
  }
};

Tensor norm_relu(const Tensor& input, const Tensor& mean, const Tensor& variance, const Tensor& weight,
                 const Tensor& bias, double epsilon) {
  Normalising norm(input, mean, variance, weight, bias, epsilon);
  Tensor output = allocate(input, input.sizes(), input.scalar_type(), true);
  norm.job.result = output_array(output);
  Blocks(input).map(norm.job, layer_kernels().normalise);
  return output;
}

// The gradients of the input, the weight and the bias, where `mean` and `variance` are the input's own.
std::tuple<Tensor, Tensor, Tensor> norm_relu_backward(const Tensor& grad, const Tensor& input,
                                                      const Tensor& mean, const Tensor& variance,
                                                      const Tensor& weight, const Tensor& bias,
                                                      double epsilon) {
  Normalising norm(input, mean, variance, weight, bias, epsilon);
  check_map(grad, "grad", input.sizes(), input.scalar_type());
  norm.job.grad = input_array(grad);
  const Blocks blocks(input);
  const int64_t channels = blocks.channels;
  const std::vector<float> sums = blocks.sums(norm.job, layer_kernels().gradient_sums);
  std::vector<double> total(2 * channels);
  for (int64_t block = 0; block < blocks.count; ++block) {
    for (int64_t i = 0; i < 2 * channels; ++i) total[i] += sums[2 * block * channels + i];
  }
  std::vector<float> grad_weight(channels), grad_bias(channels), offset(channels), slope(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const double inverse = norm.inverse_deviation[c], along = total[channels + c] * inverse;
    grad_bias[c] = float(total[c]), offset[c] = float(total[c] / double(blocks.pixels));
    grad_weight[c] = float(along), slope[c] = float(along * inverse / double(blocks.pixels));
  }
  Tensor grad_input = allocate(input, input.sizes(), input.scalar_type(), true);
  norm.job.offset = offset.data(), norm.job.slope = slope.data(), norm.job.result = output_array(grad_input);
  blocks.map(norm.job, layer_kernels().input_gradient);
  return {grad_input, new_per_channel(input, grad_weight), new_per_channel(input, grad_bias)};
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(aet_ext, CPU, library) {
  library.impl("max_pool", TORCH_BOX(&max_pool));
  library.impl("max_pool_backward", TORCH_BOX(&max_pool_backward));
  library.impl("channel_moments", TORCH_BOX(&channel_moments));
  library.impl("norm_relu", TORCH_BOX(&norm_relu));
  library.impl("norm_relu_backward", TORCH_BOX(&norm_relu_backward));
}

}  // namespace aet::cpu
