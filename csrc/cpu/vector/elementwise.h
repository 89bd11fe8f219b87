// The Gaussian formulas over contiguous arrays. Whole vectors of float32 are used where they lie; anything
// else passes through a buffer that stays in the first-level cache.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vector/functions.h"

namespace aet::cpu::AET_SET {

constexpr int kChunk = 256;
constexpr int kLead = 2 * kChunk;  // How many elements ahead to prefetch.

// As `normals` in math/noise.h, with one counter in each lane. `first` is a multiple of 4 * kLanes.
// Between steps it calls `meanwhile(i)`, with i going through the chunk by 4 * kLanes.
template <class Meanwhile>
AET_INLINE void fill_with_normals(uint64_t key, int64_t first, int count, float* out,
                                  const Meanwhile& meanwhile) {
  // Stage by stage over the whole chunk: short dependency chains overlap better than one long one.
  constexpr int kGroups = kChunk / kLanes / 4;
  Words turns[kGroups][2];
  Floats radii[kGroups][2];
  const int groups = int(divide_up(count, 4 * kLanes));
  for (int group = 0; group < groups; group += 2) {
    meanwhile(group * 2 * kLanes);
    Words words[2][4] = {};
    AET_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int64_t counter = first / kNormalsPerCounter + (group + i) * kLanes;
      words[i][0] = Words(lane_numbers()) + uint32_t(counter), words[i][1] += uint32_t(counter >> 32);
    }
    philox(words, key);
    AET_UNROLL
    for (int i = 0; i < 2; ++i) {
      // The last two words have always been through an odd number of products.
      radii[group + i][0] = to_floats(Ints(words[i][0] >> 1 | 1)), turns[group + i][0] = words[i][1];
      radii[group + i][1] = to_floats(Ints(in_order(words[i][2]) >> 1 | 1));
      turns[group + i][1] = in_order(words[i][3]);
    }
  }
  for (int group = 0; group < groups; ++group) {
    AET_UNROLL
    for (Floats& radius : radii[group]) radius = radius_square(radius);
  }
  for (int group = 0; group < groups; ++group) {
    if (group % 2 == 0) meanwhile(kChunk / 2 + group * 2 * kLanes);
    Floats normal[4];
    AET_UNROLL
    for (int i = 0; i < 2; ++i)
      from_polar(sqrt(radii[group][i]), turns[group][i], normal[2 * i], normal[2 * i + 1]);
    interleave<4>(normal);
    AET_UNROLL
    for (int i = 0; i < 4; ++i) store_whole(out + (4 * group + i) * kLanes, normal[i]);
  }
}

inline void read_chunk(const Array& array, int64_t first, int count, float* buffer) {
  with_type(array, [&](const auto* data) {
    for (int i = 0; i < count; i += kLanes)
      store_whole(buffer + i, load(data + first + i, smaller(kLanes, count - i)));
  });
}

inline void write_chunk(const Array& array, int64_t first, int count, const float* buffer) {
  with_type(array, [&](auto* data) {
    for (int i = 0; i < count; i += kLanes) {
      store(data + first + i, smaller(kLanes, count - i), load_whole<Floats>(buffer + i));
    }
  });
}

// The arrays of a job. The processor's own prefetcher stops at each page, and idles while noise is made.
class Streams {
 public:
  AET_INLINE explicit Streams(const Elementwise& job) {
    for (const Operand& input : job.inputs) add(input.uniform ? Array{} : input.array);
    for (const Array& output : job.outputs) add(output);
  }

  // 4 * kLanes elements of each.
  AET_INLINE void prefetch(int64_t first) const {
    for (int k = 0; k < count_; ++k) {
      const uintptr_t address = start_[k] + first * size_[k];
      AET_UNROLL
      for (int i = 0; i < kLanes / 4; ++i)
        __builtin_prefetch(reinterpret_cast<const void*>(address + 64 * i), 0, 2);
    }
  }

  AET_INLINE bool all_float32() const {
    bool all = true;
    for (int k = 0; k < count_; ++k) all &= size_[k] == sizeof(float);
    return all;
  }

 private:
  AET_INLINE void add(const Array& array) {
    if (array.data) start_[count_] = uintptr_t(array.data), size_[count_++] = array.element_size();
  }

  uintptr_t start_[kMostInputs + kMostOutputs];
  int size_[kMostInputs + kMostOutputs], count_ = 0;
};

// Narrower vectors take longer over a line, which leaves time to bring it to the first-level cache.
AET_INLINE void prefetch_ahead_of(const float* element) {
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(element) + kLead * sizeof(float)), 0,
                     kLanes == 16 ? 2 : 3);
}

template <class Formula>
double apply(const Elementwise& job, int64_t begin, int64_t end) {
  constexpr int kInputs = Formula::kInputs, kOutputs = Formula::kOutputs;
  alignas(64) float in_buffer[kInputs][kChunk], out_buffer[kOutputs][kChunk];
  for (int k = 0; k < kInputs; ++k) {
    if (!job.inputs[k].uniform) continue;
    const Floats value = splat(load_float(job.inputs[k].array, 0));
    for (int i = 0; i < kChunk; i += kLanes) store_whole(in_buffer[k] + i, value);
  }
  const Streams streams(job);
  const bool fetch_ahead = !job.key && job.count > 64 * kLead;
  // Where every array is used in place, the loop has their addresses at hand.
  const bool fetch_in_place = fetch_ahead && streams.all_float32();
  const Floats scale = splat(float(job.scale));
  Floats total{};

  for (int64_t first = begin; first < end; first += kChunk) {
    const int count = int(smaller<int64_t>(kChunk, end - first));
    const auto in_place = [&](const Array& array) {
      return array.data && array.dtype == Dtype::kFloat32 && count % kLanes == 0;
    };
    const float* in[kInputs];
    float* out[kOutputs];
    for (int k = 0; k < kInputs; ++k) {
      const Operand& input = job.inputs[k];
      in[k] = in_buffer[k];
      if (input.uniform) continue;
      if (!input.array.data) {
        fill_with_normals(uint64_t(*job.key), first, count, in_buffer[k],
                          [&](int i) AET_LAMBDA { streams.prefetch(first + kLead + i); });
      } else if (in_place(input.array)) {
        in[k] = static_cast<const float*>(input.array.data) + first;
      } else {
        read_chunk(input.array, first, count, in_buffer[k]);
      }
    }
    for (int k = 0; k < kOutputs; ++k) {
      out[k] = in_place(job.outputs[k]) ? static_cast<float*>(job.outputs[k].data) + first : out_buffer[k];
    }

    Floats sum{};
    const auto step = [&](int i) AET_LAMBDA {
      Floats inputs[kInputs], outputs[kOutputs];
      AET_UNROLL
      for (int k = 0; k < kInputs; ++k) inputs[k] = load_whole<Floats>(in[k] + i);
      Formula::apply(inputs, scale, outputs);
      AET_UNROLL
      for (int k = 0; k < kOutputs; ++k) store_whole(out[k] + i, outputs[k]);
      if constexpr (Formula::kSummable) sum += lane_numbers() < count - i ? outputs[0] : Floats{};
    };
    if (fetch_ahead) {
      for (int i = 0; i < count; i += kLanes) {
        if (fetch_in_place && i % 16 == 0) {
          AET_UNROLL
          for (int k = 0; k < kInputs; ++k) prefetch_ahead_of(in[k] + i);
          AET_UNROLL
          for (int k = 0; k < kOutputs; ++k) prefetch_ahead_of(out[k] + i);
        }
        if (!fetch_in_place && i % (4 * kLanes) == 0) streams.prefetch(first + kLead + i);
        step(i);
      }
    } else {
      for (int i = 0; i < count; i += kLanes) step(i);
    }
    total += sum;

    for (int k = 0; k < kOutputs; ++k) {
      if (job.outputs[k].data && out[k] == out_buffer[k]) write_chunk(job.outputs[k], first, count, out[k]);
    }
  }
  return sum_of_lanes(total);
}

}  // namespace aet::cpu::AET_SET
