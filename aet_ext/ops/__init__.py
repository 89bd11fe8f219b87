"""The projective warp of images, points and boxes, the four-point solver and the Gaussian operators."""

from .gaussian import gaussian_nll, reparameterize, reparameterized_gaussian_nll
from .homography import homography_from_points
from .points import warp_boxes, warp_points
from .warp import warp_perspective

__all__ = [
    "gaussian_nll",
    "homography_from_points",
    "reparameterize",
    "reparameterized_gaussian_nll",
    "warp_boxes",
    "warp_perspective",
    "warp_points",
]
