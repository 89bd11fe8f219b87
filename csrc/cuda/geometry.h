// How threads are numbered. A kernel is a host-and-device function of its Place, so that a test without a
// GPU can run every thread in turn. If it returns Sums, they are added over the block and given to its
// `finish` on one thread.
#pragma once

#include "math/storage.h"

namespace aet::cuda {

constexpr int kThreads = 256;
constexpr int64_t kMostRows = 65535, kMostBlocks = INT32_MAX;  // CUDA's limits on a grid's y and x.

// A row of the grid is one image.
struct Grid {
  int64_t first_row;
  uint32_t rows, blocks;
};

struct Place {
  int64_t row;
  uint32_t block, blocks;
  int thread;

  AET_INLINE int64_t thread_in_row() const { return int64_t(block) * kThreads + thread; }
  AET_INLINE int64_t block_in_grid() const { return row * blocks + block; }
};

// A block covers 32 x 32 pixels, in four passes. Each warp covers 8 x 4 of them: its stores fill whole
// 32-byte sectors, and its loads stay close together however the picture is turned.
constexpr int kTileSide = 32;

AET_INLINE int64_t tiles_of(const Images& images) {
  return divide_up(images.height, kTileSide) * divide_up(images.width, kTileSide);
}

template <class Index>
struct ThreadPixels {
  Index u, v, end;

  AET_INLINE ThreadPixels(const Place& place, const Images& images) {
    const uint32_t across = uint32_t((Index(images.width) + kTileSide - 1) / kTileSide);
    const uint32_t warp = uint32_t(place.thread) / 32, lane = uint32_t(place.thread) % 32;
    const Index top = Index(place.block / across) * kTileSide;
    u = Index(place.block % across) * kTileSide + Index(warp % 4 * 8 + lane % 8);
    v = top + Index(warp / 4 * 4 + lane / 8);
    end = u < Index(images.width) ? smaller<Index>(top + kTileSide, Index(images.height)) : 0;
  }

  AET_INLINE bool more() const { return v < end; }
  AET_INLINE void next() { v += kThreads / kTileSide; }
};

template <class Real, int kCount>
AET_INLINE Sums<kCount> as_sums(const Real (&values)[kCount]) {
  Sums<kCount> sums;
  AET_UNROLL
  for (int i = 0; i < kCount; ++i) sums.value[i] = values[i];
  return sums;
}

// One thread for each item of a job.
template <class Job>
struct EachItem {
  Job job;

  AET_INLINE void operator()(const Place& place) const {
    if (place.thread_in_row() < job.count) job(place.thread_in_row());
  }
};

// The second step of a sum, with one block a row. No atomics, so it has the same bits every run.
template <int kCount, class Finish>
struct Total {
  const Sums<kCount>* parts;
  int64_t parts_each;
  Finish store;

  AET_INLINE Sums<kCount> operator()(const Place& place) const {
    Sums<kCount> sum{};
    for (int64_t i = place.thread; i < parts_each; i += kThreads)
      sum = sum + parts[place.row * parts_each + i];
    return sum;
  }
  AET_INLINE void finish(const Place& place, const Sums<kCount>& sum) const { store(place.row, sum); }
};

struct StoreSum {
  Array totals;

  AET_INLINE void operator()(int64_t row, const Sums<1>& sum) const { totals.store(row, sum.value[0]); }
};

}  // namespace aet::cuda
