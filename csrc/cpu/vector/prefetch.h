// Asks for a rectangle of an image a row at a time, from inside a loop that computes. The copies into the
// window and out of the band are too short to hide the wait for memory by themselves.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vector/pixels.h"

namespace aet::cpu::AET_SET {

// Into the first-level cache or the second. The place need not exist.
template <int kLevel, class T>
AET_INLINE void prefetch(const T* base, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(base) + offset * sizeof(T)), 0, 4 - kLevel);
}

class Prefetcher {
 public:
  Prefetcher() = default;

  // For a loop that takes so many steps.
  AET_INLINE Prefetcher(const Channels& group, const Tile& tile, int64_t steps) {
    const Images& images = group.images;
    const bool planar = images.column_stride == 1;
    if (!planar && (images.channel_stride != 1 || images.column_stride != group.count)) return;
    const int64_t size = images.array.element_size();
    row_ = uintptr_t(images.image(group.image).data) + size * images.offset(group.first, tile.top, tile.left);
    row_bytes_ = size * images.column_stride * tile.width;
    row_stride_ = size * images.row_stride, plane_stride_ = size * images.channel_stride;
    rows_ = tile.height, planes_ = planar ? group.count : 1, steps_ = steps, pace_ = rows_;
    if (row_bytes_ == row_stride_) {
      const int64_t bytes = row_bytes_ * rows_;
      row_bytes_ = row_stride_ = divide_up(bytes, steps * kLine) * kLine;
      rows_ = pace_ = divide_up(bytes, row_bytes_);
    }
    // `step` takes at least three planes at once.
    if (planes_ == 1) row_bytes_ = plane_stride_ = divide_up(row_bytes_, 3);
  }

  AET_INLINE void step() {
    for (owed_ += pace_; owed_ > 0 && rows_ > 0; owed_ -= steps_, --rows_, row_ += row_stride_) {
      for (uintptr_t line = row_ & -kLine; line < row_ + row_bytes_; line += kLine) {
        AET_UNROLL
        for (int i = 0; i < kChannelGroup; ++i) {
          if (i < 3 || planes_ == 4)
            __builtin_prefetch(reinterpret_cast<const void*>(line + i * plane_stride_), 0, 2);
        }
      }
    }
  }

 private:
  static constexpr int64_t kLine = 64;

  uintptr_t row_ = 0;
  int64_t row_bytes_ = 0, row_stride_ = 0, plane_stride_ = 0;
  int64_t rows_ = 0, planes_ = 0, steps_ = 0, pace_ = 0, owed_ = 0;
};

}  // namespace aet::cpu::AET_SET
