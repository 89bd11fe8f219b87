// A formula from gaussian.h applied to contiguous arrays, four elements at a time.
#pragma once

#include "math/gaussian.h"
#include "math/noise.h"
#include "math/storage.h"

namespace aet {

constexpr int kMostInputs = 6, kMostOutputs = 5;

struct Operand {
  Array array;
  bool uniform;  // One value stands for all.
};

struct Elementwise {
  int64_t count;
  Operand inputs[kMostInputs];
  Array outputs[kMostOutputs];
  const int64_t* key;  // If present, it takes the place of the last input.
  double scale;
  Array total;  // If present, it takes the place of the only output, and receives its sum.
  bool float64;
};

constexpr int kQuad = kNormalsPerCounter;

// Moves the first `size` elements of a quad one by one. cuda/elementwise.h has a way to move all four at
// once.
struct SingleAccess {
  int size;

  template <class Real>
  AET_INLINE void load(const Array& array, int64_t first, Real (&values)[kQuad]) const {
    AET_UNROLL
    for (int i = 0; i < kQuad; ++i) values[i] = i < size ? array.load<Real>(first + i) : Real(0);
  }

  template <class Real>
  AET_INLINE void store(const Array& array, int64_t first, const Real (&values)[kQuad]) const {
    AET_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i < size) array.store(first + i, values[i]);
    }
  }
};

// Returns the sum of the first output over the quad.
template <class Formula, class Real, class Access>
AET_INLINE Real apply_to_quad(const Elementwise& job, int64_t quad, const Access& access) {
  Real inputs[Formula::kInputs][kQuad], outputs[Formula::kOutputs][kQuad], sum = 0;
  AET_UNROLL
  for (int k = 0; k < Formula::kInputs; ++k) {
    if (Formula::kNoisy && k == Formula::kInputs - 1 && job.key) {
      normals(uint64_t(*job.key), quad, inputs[k]);
    } else if (job.inputs[k].uniform) {
      inputs[k][0] = inputs[k][1] = inputs[k][2] = inputs[k][3] = job.inputs[k].array.template load<Real>(0);
    } else {
      access.load(job.inputs[k].array, kQuad * quad, inputs[k]);
    }
  }
  AET_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    Real in[Formula::kInputs], out[Formula::kOutputs];
    AET_UNROLL
    for (int k = 0; k < Formula::kInputs; ++k) in[k] = inputs[k][i];
    Formula::apply(in, Real(job.scale), out);
    AET_UNROLL
    for (int k = 0; k < Formula::kOutputs; ++k) outputs[k][i] = out[k];
    if (i < access.size) sum += out[0];
  }
  AET_UNROLL
  for (int k = 0; k < Formula::kOutputs; ++k) {
    if (job.outputs[k].data) access.store(job.outputs[k], kQuad * quad, outputs[k]);
  }
  return sum;
}

AET_INLINE SingleAccess single_access(const Elementwise& job, int64_t quad) {
  return {int(smaller<int64_t>(kQuad, job.count - kQuad * quad))};
}

}  // namespace aet
