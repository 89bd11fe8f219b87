// The bilinear warp of uint8 colour images in 16-bit fixed point, for AVX2, where float32 has too few lanes.
// Before it is rounded, a result is within 0.05 of a level of the float32 one. Whole pixels move exactly.
#pragma once

#include "cpu/vector/bilinear.h"

namespace aet::cpu::avx2::fixed_point {

// Sixteen pixels of a row of the destination, or 32 of the source.
using Bits = __m256i;
constexpr int kPixels = 16, kBytes = 32;

inline bool serves(const Warp& job, const Window& window, Quad fill) {
  bool fits = job.source.array.dtype == Dtype::kUint8 && job.source.channels == 3 &&
              job.sampling.mode == Mode::kBilinear && job.sampling.padding == Padding::kFill &&
              larger(window.pitch, window.y.size()) < 1 << 14;
  for (int c = 0; c < 3; ++c) fits &= fill[c] == narrow<uint8_t>(fill[c]);
  return fits;
}

// Eight bytes a pixel: each channel beside that of the pixel below, and two to spare.
inline const uint64_t* copy_window(const Window& given, const Channels& group, Quad fill, Scratch& scratch) {
  const Window window = given;
  const Images& images = group.images;
  const Tile inner = window.within(images, group.image);
  const int width = int(inner.width), height = int(images.height);
  const Quad paired = Quad(_mm_set1_epi64x(int64_t(fill[0]) * 0x101 + int64_t(fill[1]) * 0x1010000 +
                                           int64_t(fill[2]) * 0x10100000000));
  if (images.column_stride != 1 || width < kBytes) {
    float* const copy = const_cast<float*>(Stacked<3>::copy(window, group, fill, {}, scratch));
    const Bits order =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15));
    for (int i = 0, end = 2 * window.pitch * (window.y.size() - 1); i < end; i += kLanes)
      store_whole(copy + i, _mm256_shuffle_epi8(load_whole<Bits>(copy + i), order));
    return reinterpret_cast<const uint64_t*>(copy);
  }

  float* const copy = window.allocate(scratch.source, 2);
  const uint8_t* const source = static_cast<const uint8_t*>(images.image(group.image).data) + inner.left;
  const int64_t row_stride = images.row_stride, channel_stride = images.channel_stride;
  const Bits fills[3] = {_mm256_set1_epi8(char(int(fill[0]))), _mm256_set1_epi8(char(int(fill[1]))),
                         _mm256_set1_epi8(char(int(fill[2])))};
  for (int y = window.y.first; y < window.y.last; ++y) {
    const auto copy_row = [&](bool has_upper, bool has_lower) AET_LAMBDA {
      for (int next = 0; next < width; next += kBytes) {
        const int x = smaller(next, width - kBytes);
        Bits pairs[2][3];
        AET_UNROLL
        for (int c = 0; c < 3; ++c) {
          const int64_t at = y * row_stride + c * channel_stride + x;
          const Bits upper = has_upper ? load_whole<Bits>(source + at) : fills[c];
          const Bits lower = has_lower ? load_whole<Bits>(source + (at + row_stride)) : fills[c];
          pairs[0][c] = _mm256_unpacklo_epi8(upper, lower), pairs[1][c] = _mm256_unpackhi_epi8(upper, lower);
        }
        const auto write_four = [&](int first, Bits two, Bits third) AET_LAMBDA {
          const Bits a = _mm256_unpacklo_epi32(two, third), b = _mm256_unpackhi_epi32(two, third);
          float* const to = copy + 2 * (window.index(y, int(inner.left) + x) + int64_t(first));
          store_whole(to, _mm256_permute2x128_si256(a, b, 0x20));
          store_whole(to + kBytes, _mm256_permute2x128_si256(a, b, 0x31));
        };
        AET_UNROLL
        for (int i = 0; i < 2; ++i) {
          const Bits* const p = pairs[i];
          write_four(8 * i, _mm256_unpacklo_epi16(p[0], p[1]), _mm256_unpacklo_epi16(p[2], p[2]));
          write_four(8 * i + 4, _mm256_unpackhi_epi16(p[0], p[1]), _mm256_unpackhi_epi16(p[2], p[2]));
        }
      }
    };
    const bool has_upper = 0 <= y && y < height, has_lower = 0 <= y + 1 && y + 1 < height;
    has_upper&& has_lower ? copy_row(true, true) : copy_row(has_upper, has_lower);
  }
  fill_sides<2>(window, int(images.width), paired, copy);
  return reinterpret_cast<const uint64_t*>(copy);
}

struct Spots {
  alignas(Bits) int32_t offsets[2][kLanes];  // Of the even pixels and of the odd ones.
  Bits tx, ty;                               // With 15 bits.
};

// As PlainFinder, in coordinates from the window's corner with 16 bits after the point.
struct Finder : PlainFinder<1> {
  static constexpr float kOne = 65536;
  Bits steps;

  AET_INLINE explicit Finder(const Locator& locator) : PlainFinder(locator) {
    const Window& window = locator.window;
    first_x *= kOne, first_y *= kOne;
    most_x = splat(float(window.x.size() - 2) * kOne), most_y = splat(float(window.y.size() - 2) * kOne);
    steps = _mm256_set1_epi32(1 | window.pitch << 16);
  }

  // `u` has the even pixels' columns.
  AET_INLINE void operator()(Floats u, Spots& spots) const {
    Bits x[2], y[2];
    AET_UNROLL
    for (int i = 0; i < 2; ++i, u += 1) {
      const Floats scale = kOne / (m[6] * u + row[2]);
      x[i] = _mm256_cvtps_epi32(confined((m[0] * u + row[0]) * scale - first_x, Floats{}, most_x));
      y[i] = _mm256_cvtps_epi32(confined((m[3] * u + row[1]) * scale - first_y, Floats{}, most_y));
      const Bits wholes = _mm256_blend_epi16(_mm256_srli_epi32(x[i], 16), y[i], 0xAA);
      store_whole(spots.offsets[i], _mm256_madd_epi16(wholes, steps));
    }
    const auto parts = [](const Bits(&both)[2]) AET_LAMBDA {
      return _mm256_srli_epi16(_mm256_blend_epi16(both[0], _mm256_slli_epi32(both[1], 16), 0xAA), 1);
    };
    spots.tx = parts(x), spots.ty = parts(y);
  }
};

AET_INLINE void sample(const uint64_t* copy, const Spots& spots, Bits (&levels)[3]) {
  Bits sides[2][4], columns[2][3];
  AET_UNROLL
  for (int j = 0; j < 4; ++j) {
    const auto taps = [&](int i) AET_LAMBDA {
      return _mm256_set_m128i(load_whole<__m128i>(copy + spots.offsets[i][j + 4]),
                              load_whole<__m128i>(copy + spots.offsets[i][j]));
    };
    const Bits even = taps(0), odd = taps(1);
    sides[0][j] = _mm256_unpacklo_epi16(even, odd), sides[1][j] = _mm256_unpackhi_epi16(even, odd);
  }
  AET_UNROLL
  for (int i = 0; i < 2; ++i) {
    const Bits* const s = sides[i];
    const Bits a = _mm256_unpacklo_epi32(s[0], s[1]), b = _mm256_unpacklo_epi32(s[2], s[3]);
    const Bits third =
        _mm256_unpacklo_epi64(_mm256_unpackhi_epi32(s[0], s[1]), _mm256_unpackhi_epi32(s[2], s[3]));
    const Bits pairs[3] = {_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b), third};
    AET_UNROLL
    for (int c = 0; c < 3; ++c) {
      // In 64ths of a level: the upper tap, and the lower less the upper.
      const Bits upper = _mm256_maddubs_epi16(pairs[c], _mm256_set1_epi16(0x0040));
      const Bits rise = _mm256_maddubs_epi16(pairs[c], _mm256_set1_epi16(0x40C0));
      columns[i][c] = _mm256_add_epi16(upper, _mm256_mulhrs_epi16(rise, spots.ty));
    }
  }
  AET_UNROLL
  for (int c = 0; c < 3; ++c) {
    const Bits rise = _mm256_mulhrs_epi16(_mm256_sub_epi16(columns[1][c], columns[0][c]), spots.tx);
    levels[c] = _mm256_mulhrs_epi16(_mm256_add_epi16(columns[0][c], rise), _mm256_set1_epi16(32768 / 64));
  }
}

template <class Image>
AET_INLINE void write(const Image& image, int64_t y, int64_t x, int count, const Bits (&levels)[3]) {
  if constexpr (std::is_same_v<Image, PlanarPixels<uint8_t>>) {
    if (count == kPixels) {
      uint8_t* const to = image.data + y * image.row_stride + x;
      const Bits two = _mm256_permute4x64_epi64(_mm256_packus_epi16(levels[0], levels[1]), 0xD8);
      const Bits third = _mm256_permute4x64_epi64(_mm256_packus_epi16(levels[2], levels[2]), 0xD8);
      store_whole(to, _mm256_castsi256_si128(two));
      store_whole(to + image.channel_stride, _mm256_extracti128_si256(two, 1));
      return store_whole(to + 2 * image.channel_stride, _mm256_castsi256_si128(third));
    }
  }
  for_each_run(count, [&](int first, int run) AET_LAMBDA {
    Pixels pixels = {};
    AET_UNROLL
    for (int c = 0; c < 3; ++c) {
      const __m128i half = first ? _mm256_extracti128_si256(levels[c], 1) : _mm256_castsi256_si128(levels[c]);
      pixels[c] = _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(half));
    }
    image.write(y, x + first, run, pixels);
  });
}

// In the order of `sample_rows`.
inline void warp(const Locator& locator, const Channels& source, const Channels& destination, Quad fill,
                 const Tile& given, Prefetcher& upcoming, Scratch& scratch) {
  const Tile tile = given;
  const uint64_t* const copy = copy_window(locator.window, source, fill, scratch);
  Finder find(locator);
  const int whole = int(tile.width) / kPixels, rest = int(tile.width) % kPixels;
  const Floats first_u = to_floats(2 * lane_numbers() + int(tile.left));
  Spots spots[kLargestTile / kPixels];
  find.start_row(splat(float(tile.top)));
  for (int i = 0; i < whole + (rest > 0); ++i) find(first_u + float(i * kPixels), spots[i]);

  uint8_t* const data = static_cast<uint8_t*>(destination.images.array.data);
  with_layout(destination.known<3>(), data, [&](const auto image) AET_LAMBDA {
    for (int64_t y = tile.top; y < tile.top + tile.height; ++y) {
      upcoming.step(), find.start_row(splat(float(y + 1)));
      Floats u = first_u;
      int64_t x = tile.left;
      const auto step = [&](Spots& at, int count) AET_LAMBDA {
        Bits levels[3];
        sample(copy, at, levels), write(image, y, x, count, levels), find(u, at);
      };
      for (Spots* at = spots; at < spots + whole; ++at, x += kPixels, u += float(kPixels)) step(*at, kPixels);
      if (rest) step(spots[whole], rest);
    }
  });
}

}  // namespace aet::cpu::avx2::fixed_point
