// Max pooling, and batch norm with ReLU. The lanes are channels.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vector/functions.h"

namespace aet::cpu::AET_SET {

// Calls `visit` with a null pointer to the element type.
template <class Visit>
AET_INLINE void with_layer_type(const Array& array, const Visit& visit) {
  if (array.dtype == Dtype::kBFloat16) return visit(static_cast<BFloat16*>(nullptr));
  visit(static_cast<float*>(nullptr));
}

template <class T>
AET_INLINE T* data_as(T*, const Array& array) {
  return static_cast<T*>(array.data);
}

// Calls `visit(first, count)`, with a constant count for whole vectors.
template <class Visit>
AET_INLINE void for_each_vector(int64_t channels, const Visit& visit) {
  int64_t first = 0;
  for (; first + kLanes <= channels; first += kLanes) visit(first, kLanes);
  if (first < channels) visit(first, int(channels - first));
}

// For values that were loaded from the same type, and so need no rounding.
AET_INLINE void store_unchanged(float* to, int count, Floats x) { store(to, count, x); }
AET_INLINE void store_unchanged(BFloat16* to, int count, Floats x) { store_bits(to, count, Words(x) >> 16); }

// Calls `visit(small, large)` with the offsets of a small pixel and of its window's four. Past an odd edge,
// a window repeats its last row or column.
template <class Visit>
AET_INLINE void for_each_window(const Pooling& job, int64_t begin, int64_t end, const Visit& visit) {
  const int64_t rows = job.small_height(), columns = job.small_width(), channels = job.channels;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t y = row % rows * 2, top = (row / rows * job.height + y) * job.width * channels;
    const int64_t down = y + 1 < job.height ? job.width * channels : 0;
    for (int64_t x = 0; x < columns; ++x) {
      const int64_t corner = top + 2 * x * channels, right = 2 * x + 1 < job.width ? channels : 0;
      const int64_t large[4] = {corner, corner + right, corner + down, corner + down + right};
      visit((row * columns + x) * channels, large);
    }
  }
}

// As in torch, the first of equal values wins, and a NaN beats any number.
inline void pool(const Pooling& given, int64_t begin, int64_t end) {
  const Pooling job = given;  // A copy, which no store can change.
  with_layer_type(job.large, [&](auto* type) AET_LAMBDA {
    for_each_window(job, begin, end, [&](int64_t small, const int64_t* large) AET_LAMBDA {
      for_each_vector(job.channels, [&](int64_t first, int count) AET_LAMBDA {
        const auto* input = data_as(type, job.large) + first;
        Floats best = load(input + large[0], count), winner{};
        AET_UNROLL
        for (int place = 1; place < 4; ++place) {
          const Floats value = load(input + large[place], count);
          winner = value > best ? splat(float(place)) : winner;
          best = value == value ? at_least(best, value) : value;
        }
        store_unchanged(data_as(type, job.small) + small + first, count, best);
        store(job.winners + small + first, count, winner);
      });
    });
  });
}

inline void unpool(const Pooling& given, int64_t begin, int64_t end) {
  const Pooling job = given;
  with_layer_type(job.large, [&](auto* type) AET_LAMBDA {
    for_each_window(job, begin, end, [&](int64_t small, const int64_t* large) AET_LAMBDA {
      for_each_vector(job.channels, [&](int64_t first, int count) AET_LAMBDA {
        const Floats grad = load(data_as(type, job.small) + small + first, count);
        const Floats winner = load(job.winners + small + first, count);
        // Backwards, so that a repeated place is last written as the one that can have won.
        AET_UNROLL
        for (int place = 3; place >= 0; --place) {
          store_unchanged(data_as(type, job.large) + large[place] + first, count,
                          winner == float(place) ? grad : Floats{});
        }
      });
    });
  });
}

// Adds `term(index)` over the pixels in four chains, since one would wait on each addition.
template <class Term>
AET_INLINE void sum_over_pixels(int64_t channels, int64_t begin, int64_t end, Floats (&total)[2],
                                const Term& term) {
  Floats chains[4][2] = {};
  int64_t pixel = begin;
  for (; pixel + 4 <= end; pixel += 4) {
    AET_UNROLL
    for (int i = 0; i < 4; ++i) term((pixel + i) * channels, chains[i]);
  }
  for (; pixel < end; ++pixel) term(pixel * channels, chains[0]);
  AET_UNROLL
  for (int i = 0; i < 2; ++i) total[i] = (chains[0][i] + chains[1][i]) + (chains[2][i] + chains[3][i]);
}

inline void moments(const Norm& job, int64_t begin, int64_t end, float* sums) {
  with_layer_type(job.input, [&](auto* type) AET_LAMBDA {
    for_each_vector(job.channels, [&](int64_t first, int count) AET_LAMBDA {
      const auto* input = data_as(type, job.input) + first;
      // About one of the values, so that a large mean does not cancel the variance's digits.
      const Floats origin = load(input + begin * job.channels, count);
      Floats total[2];
      sum_over_pixels(job.channels, begin, end, total, [&](int64_t index, Floats* sum) AET_LAMBDA {
        const Floats x = load(input + index, count) - origin;
        sum[0] += x, sum[1] += x * x;
      });
      const Floats mean = total[0] / float(end - begin);
      store(sums + first, count, origin + mean);
      store(sums + job.channels + first, count, at_least(total[1] - total[0] * mean, Floats{}));
    });
  });
}

// The constants of a vector of channels.
struct Scaling {
  Floats centre, gain, shift;

  AET_INLINE Scaling(const Norm& job, int64_t first, int count)
      : centre(load(job.centre + first, count)),
        gain(load(job.gain + first, count)),
        shift(load(job.shift + first, count)) {}

  AET_INLINE Floats operator()(Floats centred) const { return centred * gain + shift; }
  AET_INLINE Floats passed(Floats centred, Floats grad) const {
    return (*this)(centred) <= 0 ? Floats{} : grad;
  }
};

inline void normalise(const Norm& given, int64_t begin, int64_t end) {
  const Norm job = given;
  with_layer_type(job.input, [&](auto* type) AET_LAMBDA {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      for_each_vector(job.channels, [&](int64_t first, int count) AET_LAMBDA {
        const Scaling scaling(job, first, count);
        const int64_t index = pixel * job.channels + first;
        const Floats centred = load(data_as(type, job.input) + index, count) - scaling.centre;
        store(data_as(type, job.result) + index, count, at_least(scaling(centred), Floats{}));
      });
    }
  });
}

inline void gradient_sums(const Norm& job, int64_t begin, int64_t end, float* sums) {
  with_layer_type(job.input, [&](auto* type) AET_LAMBDA {
    for_each_vector(job.channels, [&](int64_t first, int count) AET_LAMBDA {
      const Scaling scaling(job, first, count);
      Floats total[2];
      sum_over_pixels(job.channels, begin, end, total, [&](int64_t index, Floats* sum) AET_LAMBDA {
        const Floats centred = load(data_as(type, job.input) + index + first, count) - scaling.centre;
        const Floats grad = scaling.passed(centred, load(data_as(type, job.grad) + index + first, count));
        sum[0] += grad, sum[1] += grad * centred;
      });
      store(sums + first, count, total[0]);
      store(sums + job.channels + first, count, total[1]);
    });
  });
}

inline void input_gradient(const Norm& given, int64_t begin, int64_t end) {
  const Norm job = given;
  with_layer_type(job.input, [&](auto* type) AET_LAMBDA {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      for_each_vector(job.channels, [&](int64_t first, int count) AET_LAMBDA {
        const Scaling scaling(job, first, count);
        const int64_t index = pixel * job.channels + first;
        const Floats centred = load(data_as(type, job.input) + index, count) - scaling.centre;
        const Floats grad = scaling.passed(centred, load(data_as(type, job.grad) + index, count));
        const Floats taken = load(job.offset + first, count) + centred * load(job.slope + first, count);
        store(data_as(type, job.result) + index, count, (grad - taken) * scaling.gain);
      });
    }
  });
}

}  // namespace aet::cpu::AET_SET
