// Threads for the bilinear and nearest warp of channels-last images with many channels. Neighbouring threads
// share a pixel and take its channels in turn, so that each load, store and atomic addition fills whole
// sectors, whatever the count and the alignment.
#pragma once

#include "cuda/warp_backward.h"

namespace aet::cuda {

// So many threads share a pixel, and a block covers kSharing x kAcrossRows pixels, in four passes.
constexpr int kSharing = 8, kAcrossRows = 4 * kThreads / kSharing / kSharing;

AET_INLINE int64_t blocks_across(const Images& images) {
  return divide_up(images.height, kAcrossRows) * divide_up(images.width, kSharing);
}

struct ThreadChannels {
  int32_t u, v, end;
  ChannelRange<int32_t> channels;

  AET_INLINE ThreadChannels(const Place& place, const Images& images) {
    const uint32_t across = uint32_t((int32_t(images.width) + kSharing - 1) / kSharing);
    const int32_t top = int32_t(place.block / across) * kAcrossRows, pixel = place.thread / kSharing;
    u = int32_t(place.block % across) * kSharing + pixel % kSharing;
    v = top + pixel / kSharing;
    end = u < int32_t(images.width) ? smaller(top + kAcrossRows, int32_t(images.height)) : 0;
    channels = {place.thread % kSharing, kSharing};
  }

  AET_INLINE bool more() const { return v < end; }
  AET_INLINE void next() { v += kThreads / kSharing / kSharing; }
};

template <class T>
struct AcrossWarp {
  Warp job;
  const Map<float>* maps;

  AET_INLINE void operator()(const Place& place) const {
    const BilinearPixels<float, int32_t, T> pixels(job, maps[place.row], place.row);
    const int32_t channels = int32_t(job.source.channels);
    for (ThreadChannels at(place, job.destination); at.more(); at.next()) {
      const auto foot = pixels.footprint(pixels.position(at.v, at.u));
      for (int32_t first = at.channels.first; first < channels; first += kChannelGroup * kSharing) {
        Taps<float> taps[kChannelGroup];
        AET_UNROLL
        for (int i = 0; i < kChannelGroup; ++i) {
          const int32_t c = first + i * kSharing;
          taps[i] = c < channels ? pixels.taps(foot, c, job.fill.of<float>(c)) : Taps<float>{};
        }
        AET_UNROLL
        for (int i = 0; i < kChannelGroup; ++i) {
          const int32_t c = first + i * kSharing;
          if (c < channels) pixels.store(c, at.v, at.u, taps[i].value(foot.tx, foot.ty));
        }
      }
    }
  }
};

template <class Sampler>
struct AcrossMapGradient : MapGradient<Sampler> {
  AET_INLINE Sums<9> operator()(const Place& place) const {
    const Sampler pixels(this->job, this->maps[place.row], place.row);
    float grad_map[9] = {};
    for (ThreadChannels at(place, this->job.destination); at.more(); at.next()) {
      pixels.backward_to_map(at.v, at.u, grad_map, 1, at.channels);
    }
    return as_sums(grad_map);
  }
};

template <class Sampler, class Sum>
struct AcrossSourceGradient : SourceGradient<Sampler, Sum> {
  AET_INLINE void operator()(const Place& place) const {
    if (this->reaches && this->reaches[place.row].small) return;
    const WarpBackward& job = this->job;
    const Sampler pixels(job.warp, this->maps[place.row], place.row);
    const auto add = this->sum.of(place.row * job.grad_source.image_stride, place.row);
    for (ThreadChannels at(place, job.warp.destination); at.more(); at.next()) {
      pixels.backward_to_source(at.v, at.u, job.grad_source, add, at.channels);
    }
  }
};

template <class T>
struct AcrossGather : GatherSourceGradient<T> {
  AET_INLINE void operator()(const Place& place) const {
    const int32_t channels = int32_t(this->job.grad_source.channels);
    const ThreadChannels pixels(place, this->job.grad_source);
    for (int32_t first = pixels.channels.first; first < channels; first += kChannelGroup * kSharing) {
      this->template write_group<kSharing>(place, pixels, first);
    }
  }
};

}  // namespace aet::cuda
