// Asks for a rectangle of an image a few cache lines at a time, from inside a loop that computes. The copies
// into the window and out of the band are too short to hide the wait for memory by themselves.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vector/pixels.h"

namespace aet::cpu::AET_SET {

class Prefetcher {
 public:
  Prefetcher() = default;

  AET_INLINE Prefetcher(const Channels& group, const Tile& tile) {
    const Images& images = group.images;
    const bool planar = images.column_stride == 1;
    if (!planar && (images.channel_stride != 1 || images.column_stride != group.count)) return;
    const int64_t size = images.array.element_size();
    next_ =
        uintptr_t(images.image(group.image).data) + size * images.offset(group.first, tile.top, tile.left);
    row_bytes_ = size * images.column_stride * tile.width;
    row_stride_ = size * images.row_stride;
    rows_ = tile.height;
    if (row_bytes_ == row_stride_) row_bytes_ *= rows_, rows_ = 1;
    row_end_ = next_ + row_bytes_;
    jump_ = planar ? size * images.channel_stride : kLine;
    advance_ = kLine * images.column_stride;
    lines_ = group.count;
    idle_mask_ = int(kLine / (size * kLanes)) - 1;
  }

  // Call it for each vector of pixels in turn: it keeps pace with them.
  AET_INLINE void step(int vector) {
    if (rows_ == 0 || (vector & idle_mask_)) return;
    AET_UNROLL
    for (int i = 0; i < kChannelGroup; ++i) {
      if (i < lines_) __builtin_prefetch(reinterpret_cast<const void*>(next_ + i * jump_), 0, 2);
    }
    next_ += advance_;
    if (next_ >= row_end_) row_end_ += row_stride_, next_ = row_end_ - row_bytes_, --rows_;
  }

 private:
  static constexpr int64_t kLine = 64;

  uintptr_t next_ = 0, row_end_ = 0;
  int64_t rows_ = 0, row_bytes_ = 0, row_stride_ = 0, jump_ = 0, advance_ = 0;
  int lines_ = 0, idle_mask_ = 0;
};

}  // namespace aet::cpu::AET_SET
