// A few rows of a tile, as planar vectors in the first-level cache. Passing through a band lets the
// sampling loops be compiled once, whatever the type and layout of the image.
#pragma once

#include "cpu/kernels.h"
#include "cpu/vector/pixels.h"

namespace aet::cpu::AET_SET {

struct Band {
  static constexpr int kVectors = 2 * kLargestTile / kLanes;

  int64_t top, left;
  int height, width, across;
  Pixels pixels[kVectors];

  AET_INLINE int vectors() const { return height * across; }
  AET_INLINE Tile area() const { return {0, top, left, height, width}; }

  // Calls `visit(index, v, u)` for each vector, with the coordinates of its pixels.
  template <class Visit>
  AET_INLINE void for_each_vector(const Visit& visit) const {
    const int rows = height, columns = across;
    const Floats first_u = to_floats(lane_numbers() + int(left));
    Floats v = splat(float(top));
    for (int y = 0, index = 0; y < rows; ++y, v += 1) {
      Floats u = first_u;
      for (int x = 0; x < columns; ++x, u += float(kLanes)) visit(index++, v, u);
    }
  }

  void read(const Channels& group) {
    with_pixels(group, [&](const auto image) {
      for_each_run_here([&](int64_t y, int64_t x, int count, Pixels& run)
                            AET_LAMBDA { image.read(y, x, count, run); });
    });
  }

  void write(const Channels& group) {
    with_pixels(group, [&](const auto image) {
      for_each_run_here([&](int64_t y, int64_t x, int count, const Pixels& run) AET_LAMBDA {
        Pixels copy = {run[0], run[1], run[2], run[3]};
        image.write(y, x, count, copy);
      });
    });
  }

 private:
  template <class Visit>
  AET_INLINE void for_each_run_here(const Visit& visit) {
    Pixels* run = pixels;
    const int64_t first = left, end = top + height;
    const int columns = width;
    for (int64_t y = top; y < end; ++y) {
      for_each_run(columns, [&](int x, int count) AET_LAMBDA { visit(y, first + x, count, *run++); });
    }
  }
};

template <class Visit>
AET_INLINE void for_each_strip(const Tile& tile, int64_t width, const Visit& visit) {
  for (int64_t left = tile.left, end = left + tile.width; left < end; left += width) {
    visit(Tile{tile.image, tile.top, left, tile.height, smaller(width, end - left)});
  }
}

template <class Visit>
AET_INLINE void for_each_band(const Tile& tile, const Visit& visit) {
  Band band;
  band.left = tile.left, band.width = int(tile.width), band.across = int(divide_up(tile.width, kLanes));
  const int64_t rows = Band::kVectors / band.across, end = tile.top + tile.height;
  for (band.top = tile.top; band.top < end; band.top += rows) {
    band.height = int(smaller(rows, end - band.top));
    visit(band);
  }
}

}  // namespace aet::cpu::AET_SET
