// The Gaussian operators on one element. V is a number or a vector.
// A formula lists its inputs and outputs; if it is noisy, the noise is its last input.
#pragma once

#include "math/common.h"

namespace aet {

// mean, log_var, noise -> sample
struct Sample {
  static constexpr int kInputs = 3, kOutputs = 1;
  static constexpr bool kNoisy = true, kSummable = false;

  template <class V>
  static AET_INLINE void apply(const V* in, V scale, V* out) {
    out[0] = in[0] + Math<V>::exp(in[1] * 0.5f) * (in[2] * scale);
  }
};

// grad, log_var, noise -> the gradients of log_var and noise
struct SampleBackward {
  static constexpr int kInputs = 3, kOutputs = 2;
  static constexpr bool kNoisy = true, kSummable = false;

  template <class V>
  static AET_INLINE void apply(const V* in, V scale, V* out) {
    out[1] = in[0] * scale * Math<V>::exp(in[1] * 0.5f);
    out[0] = out[1] * (in[2] * 0.5f);
  }
};

// Of mean, log_var, target and, if sampled, the mean's own log_var and noise.
template <class V, bool kSampled>
struct Residual {
  V deviation{}, inverse_deviation, standardised;

  AET_INLINE explicit Residual(const V* in) {
    V mean = in[0];
    if constexpr (kSampled) {
      deviation = Math<V>::exp(in[3] * 0.5f);
      mean += deviation * in[4];
    }
    // Divide before squaring: exp(-log_var) alone overflows first.
    inverse_deviation = Math<V>::exp(in[1] * -0.5f);
    standardised = (in[2] - mean) * inverse_deviation;
  }
};

// The inputs of Residual -> loss. A mean scales each term, since their plain sum may overflow.
template <bool kSampled>
struct Likelihood {
  static constexpr int kInputs = kSampled ? 5 : 3, kOutputs = 1;
  static constexpr bool kNoisy = kSampled, kSummable = true;

  template <class V>
  static AET_INLINE void apply(const V* in, V scale, V* out) {
    const V z = Residual<V, kSampled>(in).standardised, half = scale * 0.5f;
    out[0] = half * in[1] + half * z * z;
  }
};

// grad, then the inputs of Residual -> the gradient of each
template <bool kSampled>
struct LikelihoodBackward {
  static constexpr int kOutputs = kSampled ? 5 : 3, kInputs = kOutputs + 1;
  static constexpr bool kNoisy = kSampled, kSummable = false;

  template <class V>
  static AET_INLINE void apply(const V* in, V scale, V* out) {
    const Residual<V, kSampled> residual(in + 1);
    const V grad = in[0] * scale, half = grad * 0.5f, z = residual.standardised;
    out[2] = grad * z * residual.inverse_deviation;
    out[1] = half - half * z * z;
    out[0] = -out[2];
    if constexpr (kSampled) {
      out[4] = out[0] * residual.deviation;
      out[3] = out[4] * (in[5] * 0.5f);
    }
  }
};

}  // namespace aet
