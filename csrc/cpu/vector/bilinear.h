// Bilinear and nearest samples of up to four channels, from a window. A packing says how pixels lie there.
#pragma once

#include "cpu/vector/band.h"
#include "cpu/vector/prefetch.h"
#include "cpu/vector/window.h"

namespace aet::cpu::AET_SET {

// Four floats a pixel, so that the two taps of a row are one load.
template <int kCount>
struct Quads {
  static constexpr int kChannels = kCount, kDepth = 4;
  static constexpr bool kFinite = false;
  static constexpr auto copy = copy_window<kCount>;

  template <bool kMayBeZero>
  static AET_INLINE void sample(const float* copy, int pitch, const Lookup& lookup, Pixels& pixels) {
    Floats tx[4], ty[4];
    repeat_in_quads(lookup.tx, tx), repeat_in_quads(lookup.ty, ty);
    const float* const below = copy + 4 * int64_t(pitch);
    AET_UNROLL
    for (int j = 0; j < 4; ++j) {
      if constexpr (kLanes == 8) {
        // A pair of taps fills a vector, so rows are blended as they are loaded.
        const auto columns = [&](int i) AET_LAMBDA {
          const int offset = lookup.offsets[i];
          return blend<kMayBeZero>(load_whole<Floats>(copy + offset), load_whole<Floats>(below + offset),
                                   splat(reinterpret_cast<const float*>(&lookup.ty)[i]));
        };
        const Floats first = columns(j), second = columns(j + 4);
        pixels[j] =
            blend<kMayBeZero>(shuffle<Halves<0>>(first, second), shuffle<Halves<1>>(first, second), tx[j]);
      } else {
        pixels[j] = quad_taps(copy, pitch, lookup, j).value<kMayBeZero>(tx[j], ty[j]);
      }
    }
    transpose_quads(pixels);
  }
};

// Each pixel is followed by the one below it, so that all four taps are one load. A pixel is one float, or
// up to four bytes in its place.
template <int kCount>
struct Stacked {
  static constexpr int kChannels = kCount, kDepth = 2;
  static constexpr bool kFinite = kCount > 1;

  // A byte that is set into the low bits of this is this plus the byte, which is quicker than a conversion.
  // Three channels leave room to carry its high byte along.
  static constexpr float kBias = 0x1p23f;

  static AET_INLINE Floats pack(const Pixels& pixels) {
    if (kCount == 1) return pixels[0];
    const Words three = Words(to_ints((pixels[2] * 256 + pixels[1]) * 256 + pixels[0]));
    return Floats(three | (kCount == 3 ? Words(splat(kBias)) : Words(to_ints(pixels[3])) << 24));
  }

  static const float* copy(const Window& given, const Channels& group, Quad fill, Sampling,
                           Scratch& scratch) {
    const Window window = given;
    float* const copy = window.allocate(scratch.source, kDepth);
    const Tile inner = window.within(group.images, group.image);
    const int left = int(inner.left), width = int(inner.width), height = int(group.images.height);
    const Floats outside = pack({splat(fill[0]), splat(fill[1]), splat(fill[2]), splat(fill[3])});

    // Row y of the copy has rows y - 1 and y, so its first is never sampled.
    float* const above = scratch.row.floats(width + kLanes);
    const auto copy_rows = [&](const auto source) AET_LAMBDA {
      float* row = copy + kDepth * window.index(window.y.first, left);
      for (int y = window.y.first; y <= window.y.last; ++y, row += kDepth * window.pitch) {
        const auto stack = [&](const auto& read) AET_LAMBDA {
          for_each_run(width, [&](int x, int count) AET_LAMBDA {
            const Floats lower = read(x, count), upper = load_whole<Floats>(above + x);
            store_whole(above + x, lower);
            store_whole(row + kDepth * x, shuffle<Zip<0>>(upper, lower));
            store_whole(row + kDepth * x + kLanes, shuffle<Zip<1>>(upper, lower));
          });
        };
        if (y < 0 || y >= height) {
          stack([&](int, int) AET_LAMBDA { return outside; });
          continue;
        }
        stack([&](int x, int count) AET_LAMBDA {
          Pixels pixels;
          source.read(y, left + x, count, pixels);
          return pack(pixels);
        });
      }
    };
    if constexpr (kCount == 1) {
      with_pixels(group.known<1>(), copy_rows);
    } else {
      with_layout(group.known<kCount>(), static_cast<uint8_t*>(group.images.array.data), copy_rows);
    }
    fill_sides<kDepth>(window, int(group.images.width), load_whole<Quad>(&outside), copy);
    return copy + kDepth * window.pitch;
  }

  template <int kChannel>
  static AET_INLINE Floats blend_bytes(const Floats (&taps)[4], Floats tx, Floats ty) {
    const auto biased = [&](int tap) AET_LAMBDA {
      const Words packed = Words(taps[tap]);
      if (kCount == 3) return Floats(low_byte_from<kChannel>(packed));
      return Floats((packed >> 8 * kChannel & 255) | Words(splat(kBias)));
    };
    const auto column = [&](int tap) AET_LAMBDA {
      return (biased(tap) - kBias) - ty * (biased(tap) - biased(tap + 1));
    };
    return blend<false>(column(0), column(2), tx);
  }

  template <bool kMayBeZero>
  static AET_INLINE void sample(const float* copy, int, const Lookup& lookup, Pixels& pixels) {
    Floats taps[4];
    AET_UNROLL
    for (int j = 0; j < 4; ++j) taps[j] = load_quads(copy, lookup.offsets + j);
    transpose_quads(taps);
    const Floats tx = lookup.tx, ty = lookup.ty;
    if constexpr (kCount == 1) {
      pixels[0] = Taps<Floats>{taps[0], taps[2], taps[1], taps[3]}.value<kMayBeZero>(tx, ty);
    } else {
      pixels[0] = blend_bytes<0>(taps, tx, ty), pixels[1] = blend_bytes<1>(taps, tx, ty);
      pixels[2] = blend_bytes<2>(taps, tx, ty), pixels[3] = blend_bytes<3>(taps, tx, ty);
    }
  }
};

// Planes to write to, which are an image's or a band's. Strides are in elements.
template <class T>
struct Rows {
  T* data;
  int64_t row_stride, vector_stride, channel_stride;
  int width;
  bool interleaved = false;  // Then three vectors follow each other, and hold one vector of pixels.
  bool streamed = false;
};

// For bilinear samples with the fill as padding. A pixel outside the image is brought to where all its taps
// are the fill, so it needs no mask.
template <int kDepth>
struct PlainFinder {
  Floats m[9], row[3], least_x, most_x, least_y, most_y, pitch, first_x, first_y;

  AET_INLINE explicit PlainFinder(const Locator& locator) {
    AET_UNROLL
    for (int i = 0; i < 9; ++i) m[i] = splat(locator.map.m[i]);
    const Span x = locator.window.x, y = locator.window.y;
    least_x = splat(float(x.first) + 0.5f), most_x = splat(float(x.last) - 0.5f);
    least_y = splat(float(y.first) + 0.5f), most_y = splat(float(y.last) - 0.5f);
    pitch = splat(float(kDepth * locator.window.pitch));
    first_x = splat(float(kDepth * x.first)), first_y = splat(float(y.first));
  }

  AET_INLINE void start_row(Floats v) {
    AET_UNROLL
    for (int i = 0; i < 3; ++i) row[i] = m[3 * i + 1] * v + m[3 * i + 2];
  }

  AET_INLINE void operator()(Floats u, Lookup& lookup) const {
    const Floats inverse_divisor = 1 / (m[6] * u + row[2]);
    const Floats x = confined((m[0] * u + row[0]) * inverse_divisor, least_x, most_x);
    const Floats y = confined((m[3] * u + row[1]) * inverse_divisor, least_y, most_y);
    const Floats left = floor(x), top = floor(y);
    lookup.tx = x - left, lookup.ty = y - top;
    store_whole(lookup.offsets, to_ints((top - first_y) * pitch + (left * float(kDepth) - first_x)));
  }
};

template <int kDepth>
struct AnyFinder {
  Locator locator;
  Floats v{};

  AET_INLINE void start_row(Floats row) { v = row; }
  AET_INLINE void operator()(Floats u, Lookup& lookup) const {
    locator.look_up<2>(locator.position<2>(u, v), kDepth, lookup);
  }
};

template <class Packing, bool kPlain>
AET_INLINE void sample_vector(const float* copy, int pitch, const Lookup& lookup, Quad fill, Pixels& pixels) {
  // A pixel outside the image has no weights either, so one test finds both.
  const bool easy = Packing::kFinite ? kPlain || !any(~lookup.inside) : !any_zero(lookup.tx * lookup.ty);
  if (__builtin_expect(easy, true)) return Packing::template sample<false>(copy, pitch, lookup, pixels);
  Packing::template sample<true>(copy, pitch, lookup, pixels);
  if constexpr (!kPlain) {
    AET_UNROLL
    for (int c = 0; c < Packing::kChannels; ++c) pixels[c] = lookup.inside < 0 ? pixels[c] : splat(fill[c]);
  }
}

// Each row is looked up while the one before is sampled, so that no load of a tap waits for a division.
template <class Packing, bool kPlain, class T>
void sample_rows(const Locator& locator, const float* copy, Quad fill, const Tile& tile, const Rows<T> rows,
                 Prefetcher& upcoming) {
  constexpr int kChannels = Packing::kChannels;
  std::conditional_t<kPlain, PlainFinder<Packing::kDepth>, AnyFinder<Packing::kDepth>> find{locator};
  const int pitch = locator.window.pitch, height = int(tile.height), whole = rows.width / kLanes,
            rest = rows.width % kLanes;
  const Floats first_u = to_floats(lane_numbers() + int(tile.left));
  Floats u = first_u, v = splat(float(tile.top));
  Lookup lookups[kLargestTile / kLanes];
  find.start_row(v);
  for (int x = 0; x < whole + (rest > 0); ++x, u += float(kLanes)) find(u, lookups[x]);

  for (int y = 0; y < height; ++y) {
    upcoming.step();
    T* to = rows.data + y * rows.row_stride;
    const auto write = [&](Lookup& lookup, int count) AET_LAMBDA {
      Pixels pixels = {};
      sample_vector<Packing, kPlain>(copy, pitch, lookup, fill, pixels);
      find(u, lookup);
      if (kChannels == 3 && rows.interleaved) {
        if (count < kLanes) return InterleavedPixels<T, 3>{to, 0}.write(0, 0, count, pixels);
        interleave<3>(pixels);
      }
      if constexpr (sizeof(T) == 1 && kChannels == 3) {
        store_three(to, rows.channel_stride, count, pixels);
      } else if (std::is_same_v<T, float> && rows.streamed && count == kLanes) {
        AET_UNROLL
        for (int c = 0; c < kChannels; ++c) stream(to + c * rows.channel_stride, pixels[c]);
      } else {
        AET_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          T* const plane = to + c * rows.channel_stride;
          store(plane, count, pixels[c]);
          if (sizeof(T) > 1) prefetch<1>(plane, 3 * rows.row_stride);
        }
      }
    };
    u = first_u, find.start_row(v += 1);
    for (Lookup* at = lookups; at < lookups + whole; ++at, u += float(kLanes), to += rows.vector_stride)
      write(*at, kLanes);
    if (rest) write(lookups[whole], rest);
  }
}

template <class Packing, class T>
AET_INLINE auto row_sampler(const Sampling& sampling, Quad fill) {
  bool plain = sampling.padding == Padding::kFill && sampling.mode == Mode::kBilinear;
  // Blended with itself, an infinite fill would become NaN.
  for (int c = 0; c < Packing::kChannels; ++c) plain &= fill[c] - fill[c] == 0;
  return plain ? sample_rows<Packing, true, T> : sample_rows<Packing, false, T>;
}

template <class Packing>
void sample_band(const Locator& locator, const float* copy, Quad fill, Band& band, Prefetcher& upcoming) {
  constexpr int kVector = kChannelGroup * kLanes;
  const Rows<float> rows{reinterpret_cast<float*>(band.pixels), band.across * kVector, kVector, kLanes,
                         band.across * kLanes};
  row_sampler<Packing, float>(locator.sampling, fill)(locator, copy, fill, band.area(), rows, upcoming);
}

template <class Packing, class T>
void sample_tile(const Locator& locator, const float* copy, Quad fill, const Tile& tile, const Channels& to,
                 Prefetcher& upcoming) {
  const Images& images = to.images;
  T* const corner =
      static_cast<T*>(images.image(to.image).data) + images.offset(to.first, tile.top, tile.left);
  const bool interleaved = images.column_stride != 1;
  Rows<T> rows{corner,
               images.row_stride,
               kLanes * images.column_stride,
               interleaved ? kLanes : images.channel_stride,
               int(tile.width),
               interleaved};
  // A result that outgrows the caches had better not pass through them: no line is then read to be written.
  rows.streamed = sizeof(T) == 4 &&
                  images.count * images.channels * images.height * images.width >= 1 << 22 &&
                  uintptr_t(corner) % 64 == 0 && (rows.row_stride | rows.width) % 16 == 0 &&
                  rows.channel_stride % kLanes == 0;
  row_sampler<Packing, T>(locator.sampling, fill)(locator, copy, fill, tile, rows, upcoming);
  if (rows.streamed) end_streams();
}

}  // namespace aet::cpu::AET_SET
