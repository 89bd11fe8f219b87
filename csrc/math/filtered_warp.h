// One destination pixel of the bicubic and the antialiased warp. The members are those of BilinearPixels.
#pragma once

#include "math/area_filter.h"
#include "math/cubic.h"
#include "math/warp.h"

namespace aet {

template <class Real, class Index, class T>
struct CubicPixels : WarpPixels<Real, Index, T> {
  using WarpPixels<Real, Index, T>::WarpPixels;

  // The rows are a loop and not an array, which keeps the code short and in registers.
  struct Grid {
    Position<Real> at;
    Real tx, ty;
    Index top, columns[4];  // The columns are padded.
  };

  AET_INLINE Grid grid(Index v, Index u) const {
    const auto at = this->template position<4>(v, u);
    const Real left = std::floor(at.x.value), top = std::floor(at.y.value);
    Grid grid{at, at.x.value - left, at.y.value - top, Index(top) - 1, {}};
    AET_UNROLL
    for (int i = 0; i < 4; ++i) grid.columns[i] = this->column(Index(left) + i - 1);
    return grid;
  }

  AET_INLINE void read(const Grid& grid, Index channel, int j, Real fill, Real (&taps)[4]) const {
    const Index y = this->row(grid.top + j);
    AET_UNROLL
    for (int i = 0; i < 4; ++i) taps[i] = this->tap(channel, y, grid.columns[i], fill);
  }

  // Called four times, it fills the array in order.
  static AET_INLINE void push(Real (&values)[4], Real value) {
    values[0] = values[1], values[1] = values[2], values[2] = values[3], values[3] = value;
  }

  AET_INLINE void sample(Index v, Index u, const Group<Real, Index>& group,
                         Real (&values)[kChannelGroup]) const {
    const Grid here = grid(v, u);
    const auto across = Cubic<Real>::at(here.tx), down = Cubic<Real>::at(here.ty);
    Real fills[kChannelGroup] = {group.fills[0], group.fills[1], group.fills[2], group.fills[3]};
    AET_ROLLED
    for (int c = 0; c < kChannelGroup; ++c, push(fills, 0)) {
      const bool wanted = c < group.count && here.at.inside;
      Real taps[4], rows[4] = {};
      AET_ROLLED
      for (int j = 0; j < 4 && wanted; ++j) {
        read(here, group.first + c, j, fills[0], taps);
        push(rows, across.blend(taps));
      }
      push(values, wanted ? down.blend(rows) : fills[0]);
    }
  }

  template <class Add>
  AET_INLINE void backward_to_source(Index v, Index u, const Images& grad_source, const Add& add) const {
    const Grid here = grid(v, u);
    if (!here.at.inside) return;
    const auto across = Cubic<Real>::at(here.tx);
    for (Index channel = 0; channel < Index(grad_source.channels); ++channel) {
      const Real grad = this->incoming(channel, v, u);
      auto down = Cubic<Real>::at(here.ty);
      AET_ROLLED
      for (int j = 0; j < 4; ++j, push(down.weights, 0)) {
        const Index y = this->row(here.top + j);
        AET_UNROLL
        for (int i = 0; i < 4; ++i) {
          const Index x = here.columns[i];
          const Real weight = down.weights[0] * across.weights[i];
          if (y >= 0 && x >= 0 && weight != 0) add(grad_source.offset(channel, y, x), grad * weight);
        }
      }
    }
  }

  template <class Sum>
  AET_INLINE void backward_to_map(Index v, Index u, Sum (&grad_map)[9], Real factor = 1) const {
    const Grid here = grid(v, u);
    if (!here.at.inside) return;
    const auto across = Cubic<Real>::at(here.tx), across_slopes = Cubic<Real>::slopes_at(here.tx);
    const auto down = Cubic<Real>::at(here.ty), down_slopes = Cubic<Real>::slopes_at(here.ty);
    Real grad_x = 0, grad_y = 0;
    for (Index channel = 0; channel < Index(this->warp.source.channels); ++channel) {
      const Real fill = this->warp.fill.template of<Real>(channel);
      Real taps[4], rows[4] = {}, row_slopes[4] = {};
      AET_ROLLED
      for (int j = 0; j < 4; ++j) {
        read(here, channel, j, fill, taps);
        push(rows, across.blend(taps)), push(row_slopes, across_slopes.sum(taps));
      }
      const Real grad = factor * this->incoming(channel, v, u);
      grad_x += grad * down.blend(row_slopes), grad_y += grad * down_slopes.sum(rows);
    }
    add_map_gradient(here.at, Real(u), Real(v), grad_x, grad_y, grad_map);
  }
};

// Plain is BilinearPixels or CubicPixels, which gives the share of a pixel that the filter does not.
template <class Real, class Index, class Plain>
struct AntialiasedPixels : Plain {
  using Plain::Plain;

  struct Area {
    AreaFilter<Real> filter;
    TapRange<Real> x, y;
    bool all_fill;
  };

  AET_INLINE Area area(const Position<Real>& at, const Stretch<Real>& stretch) const {
    const Real width = Real(this->warp.source.width), height = Real(this->warp.source.height);
    const Padding padding = this->warp.sampling.padding;
    const auto filter = AreaFilter<Real>::of(stretch);
    const TapRange<Real> x(at.x.projected, filter.reach_x(), width, padding);
    const TapRange<Real> y(at.y.projected, filter.reach_y(), height, padding);
    return {filter, x, y, padding == Padding::kFill && !(x.touches(width) && y.touches(height))};
  }

  // Calls `visit(row, column, dx, dy)` with each tap's place after padding and its offset from the centre.
  template <class Visit>
  AET_INLINE void for_each_tap(const Area& area, const Visit& visit) const {
    const int rows = int(area.y.last - area.y.first) + 1, columns = int(area.x.last - area.x.first) + 1;
    const Index top = Index(area.y.first), left = Index(area.x.first);
    AET_ROLLED
    for (int j = 0; j < rows; ++j) {
      const Index y = this->row(top + j);
      AET_ROLLED
      for (int i = 0; i < columns; ++i) {
        visit(y, this->column(left + i), area.x.offset + Real(i), area.y.offset + Real(j));
      }
    }
  }

  // Calls `visit(row, column, weight)` where there is weight, and returns the weights' sum.
  template <class Visit>
  AET_INLINE Real for_each_weight(const Area& area, const Visit& visit) const {
    const Trapezoid<Real> a = area.filter.a, b = area.filter.b;
    Real total = 0;
    for_each_tap(area, [&](Index y, Index x, Real dx, Real dy) {
      const Real weight = a.height(a.distance(dx, dy)) * b.height(b.distance(dx, dy));
      if (weight > 0) total += weight, visit(y, x, weight);
    });
    return total;
  }

  AET_INLINE void sample(Index v, Index u, const Group<Real, Index>& group,
                         Real (&values)[kChannelGroup]) const {
    const auto at = this->position(v, u);
    const Stretch<Real> stretch(jacobian(this->map, at));
    const Real share = stretch.share();
    if (share < 1) Plain::sample(v, u, group, values);
    if (share == 0) return;
    const Area here = area(at, stretch);
    Real sums[kChannelGroup] = {}, total = 0;
    if (!here.all_fill) {
      total = for_each_weight(here, [&](Index y, Index x, Real weight) {
        AET_UNROLL
        for (int c = 0; c < kChannelGroup; ++c) {
          if (c < group.count) sums[c] += weight * this->tap(group.first + c, y, x, group.fills[c]);
        }
      });
    }
    AET_UNROLL
    for (int c = 0; c < kChannelGroup; ++c) {
      values[c] = blend(here.all_fill ? group.fills[c] : sums[c] / total, values[c], 1 - share);
    }
  }

  template <class Add>
  AET_INLINE void backward_to_source(Index v, Index u, const Images& grad_source, const Add& add) const {
    const auto at = this->position(v, u);
    const Stretch<Real> stretch(jacobian(this->map, at));
    const Real share = stretch.share();
    if (share < 1) {
      Plain::backward_to_source(v, u, grad_source,
                                [&](Index offset, Real value) { add(offset, value * (1 - share)); });
    }
    if (share == 0) return;
    const Area here = area(at, stretch);
    if (here.all_fill) return;
    const Real factor = share / for_each_weight(here, [](Index, Index, Real) {});
    for_each_group(v, u, [&](const Group<Real, Index>& group, const Real(&grads)[kChannelGroup]) {
      for_each_weight(here, [&](Index y, Index x, Real weight) {
        if (y < 0 || x < 0) return;
        AET_UNROLL
        for (int c = 0; c < kChannelGroup; ++c) {
          if (c < group.count)
            add(grad_source.offset<Index>(group.first + c, y, x), factor * weight * grads[c]);
        }
      });
    });
  }

  template <class Sum>
  AET_INLINE void backward_to_map(Index v, Index u, Sum (&grad_map)[9]) const {
    const auto at = this->position(v, u);
    const Jacobian<Real> j = jacobian(this->map, at);
    const Stretch<Real> stretch(j);
    const Real share = stretch.share();
    if (share < 1) Plain::backward_to_map(v, u, grad_map, 1 - share);
    if (share == 0) return;
    const Area here = area(at, stretch);
    if (here.all_fill && share == 1) return;

    const Trapezoid<Real> a = here.filter.a, b = here.filter.b;
    Trapezoid<Real> grad_a{}, grad_b{};
    Real grad_x = 0, grad_y = 0, grad_share = 0;
    for_each_group(v, u, [&](const Group<Real, Index>& group, const Real(&grads)[kChannelGroup]) {
      const auto project = [&](Index y, Index x) {
        Real sum = 0;
        AET_UNROLL
        for (int c = 0; c < kChannelGroup; ++c) {
          if (c < group.count) sum += grads[c] * this->tap(group.first + c, y, x, group.fills[c]);
        }
        return sum;
      };
      Real sum = 0;
      const Real total =
          for_each_weight(here, [&](Index y, Index x, Real weight) { sum += weight * project(y, x); });
      const Real filtered = sum / total, factor = share / total;
      for_each_tap(here, [&](Index y, Index x, Real dx, Real dy) {
        const Real s = a.distance(dx, dy), t = b.distance(dx, dy);
        const Real by_s = a.slope(s) * b.height(t), by_t = b.slope(t) * a.height(s);
        if (by_s == 0 && by_t == 0) return;
        const Real grad_weight = factor * (project(y, x) - filtered);
        const Real grad_s = grad_weight * by_s, grad_t = grad_weight * by_t;
        grad_a.x += grad_s * dx, grad_a.y += grad_s * dy, grad_a.top += s > 0 ? -grad_s : grad_s;
        grad_b.x += grad_t * dx, grad_b.y += grad_t * dy, grad_b.top += t > 0 ? -grad_t : grad_t;
        grad_x -= grad_s * a.x + grad_t * b.x, grad_y -= grad_s * a.y + grad_t * b.y;
      });
      if (share == 1) return;
      Real plain[kChannelGroup] = {};
      Plain::sample(v, u, group, plain);
      grad_share += filtered;
      AET_UNROLL
      for (int c = 0; c < kChannelGroup; ++c) grad_share -= c < group.count ? grads[c] * plain[c] : 0;
    });
    add_map_gradient(this->map, at, Real(u), Real(v), grad_x, grad_y,
                     jacobian_gradient(j, {grad_a, grad_b}, grad_share), grad_map);
  }

 private:
  // Calls `visit(group, grads)` with the pixel's incoming gradient.
  template <class Visit>
  AET_INLINE void for_each_group(Index v, Index u, const Visit& visit) const {
    for (Index first = 0; first < Index(this->warp.source.channels); first += kChannelGroup) {
      const Group<Real, Index> group(this->warp, first);
      Real grads[kChannelGroup];
      AET_UNROLL
      for (int c = 0; c < kChannelGroup; ++c)
        grads[c] = c < group.count ? this->incoming(first + c, v, u) : 0;
      visit(group, grads);
    }
  }
};

// Calls `visit` with a null pointer to the class of pixels that the sampling asks for.
template <class Real, class Index, class T, class Visit>
void with_sampler(const Sampling& sampling, const Visit& visit) {
  using Bilinear = BilinearPixels<Real, Index, T>;
  using Bicubic = CubicPixels<Real, Index, T>;
  if (sampling.mode == Mode::kBicubic) {
    if (sampling.antialias) return visit(static_cast<AntialiasedPixels<Real, Index, Bicubic>*>(nullptr));
    return visit(static_cast<Bicubic*>(nullptr));
  }
  if (sampling.antialias) return visit(static_cast<AntialiasedPixels<Real, Index, Bilinear>*>(nullptr));
  visit(static_cast<Bilinear*>(nullptr));
}

}  // namespace aet
