// One pixel of both views of an image: cropped and flipped, and that crop warped.
#pragma once

#include "math/warp.h"

namespace aet {

struct Crop {
  int32_t left, top, flip;
};

struct Views {
  Images source, original, transformed;  // `transformed` and `matrices` may be absent.
  const Crop* crops;
  Array matrices, mean, std;
  double fill;

  AET_INLINE bool fits_32_bits() const { return source.fits_32_bits() && original.fits_32_bits(); }

  // What takes a stored pixel to [0, 1].
  template <class Real>
  AET_INLINE Real unit() const {
    return source.array.dtype == Dtype::kUint8 ? Real(1.0 / 255) : Real(1);
  }
};

constexpr Sampling kViewSampling{Mode::kBilinear, Padding::kFill, false};

// One channel of a crop, read in place.
template <class Real, class Index, class T>
struct CropPlane {
  Plane<Real, Index, T> plane;
  Index left, top, step;  // `left` is where column 0 of the crop lies, flipped or not.
  Real unit;

  AET_INLINE Real operator()(Index y, Index x) const {
    y += top, x = left + step * x;
    const bool within = y >= 0 && y < Index(plane.images.height) && x >= 0 && x < Index(plane.images.width);
    return within ? plane(y, x) * unit : Real(0);
  }
};

// T is the element type of the source, or AnyType. Without a transformed view, `map` is not used.
template <class Real, class Index, class T>
AET_INLINE void view_pixel(const Views& views, const Map<Real>& map, int64_t image, Index v, Index u) {
  const Images& out = views.original;
  const Index width = Index(out.width), height = Index(out.height);
  const Crop crop = views.crops[image];
  // A crop farther off than this is just as black, and nothing below can overflow.
  const Index left = clamp<Index>(crop.left, -width, Index(views.source.width));
  const Index top = clamp<Index>(crop.top, -height, Index(views.source.height));
  CropPlane<Real, Index, T> cropped{{views.source, views.source.image(image), 0},
                                    crop.flip ? left + width - 1 : left,
                                    top,
                                    crop.flip ? -1 : 1,
                                    views.unit<Real>()};
  const Footprint<Real, Index> foot(locate(map, Real(u), Real(v), Real(width), Real(height), kViewSampling),
                                    width, height);
  for (Index channel = 0; channel < Index(out.channels); ++channel) {
    cropped.plane.channel = channel;
    const Real mean = views.mean.load<Real>(channel), gain = 1 / views.std.load<Real>(channel);
    const Index offset = out.offset(channel, v, u);
    const Real plain = cropped(v, u);
    if (views.transformed.array.data) {
      const Real warped = foot.read(cropped, Real(views.fill)).value(foot.tx, foot.ty);
      views.transformed.image(image).store(offset, (warped - mean) * gain);
    }
    out.image(image).store(offset, (plain - mean) * gain);
  }
}

}  // namespace aet
