// The layers between convolutions, on dense channels-last maps of float32 or bfloat16. A GPU has cuDNN's.
#pragma once

#include "math/storage.h"

namespace aet::cpu {

// The largest of each 2 x 2 window, which is cut short at an odd edge.
struct Pooling {
  Array large, small;  // The input and the output, or their gradients.
  uint8_t* winners;    // For each small value, its place in the window: 2 * row + column.
  int64_t height, width, channels;

  AET_INLINE int64_t small_height() const { return divide_up(height, 2); }
  AET_INLINE int64_t small_width() const { return divide_up(width, 2); }
};

// output = max(0, (input - centre) * gain + shift), with one centre, gain and shift for each channel.
struct Norm {
  Array input, grad, result;
  int64_t channels;
  const float *centre, *gain, *shift;
  // What the batch's statistics take from the gradient: offset + (input - centre) * slope.
  const float *offset, *slope;
};

// Pooling takes a range of small rows, counted through the batch. The others take a range of pixels.
struct LayerKernels {
  void (*pool)(const Pooling& job, int64_t begin, int64_t end);
  void (*unpool)(const Pooling& job, int64_t begin, int64_t end);
  // Writes each channel's mean, then each one's sum of squares about that.
  void (*moments)(const Norm& job, int64_t begin, int64_t end, float* sums);
  void (*normalise)(const Norm& job, int64_t begin, int64_t end);
  // Writes each channel's sum of the gradient that passes the ReLU, then of that times (input - centre).
  void (*gradient_sums)(const Norm& job, int64_t begin, int64_t end, float* sums);
  void (*input_gradient)(const Norm& job, int64_t begin, int64_t end);
};

// Those of the chosen instruction set.
const LayerKernels& layer_kernels();

}  // namespace aet::cpu
