"""Each kernel in plain torch: the reference for tests, and what runs on a device that has no kernel.

Twins check nothing. Given float64 they compute in float64; otherwise in float32.
"""

from .gaussian import gaussian_nll, normal_noise, reparameterize
from .homography import homography_from_points
from .views import sample_crops, sample_views
from .warp import invertible, warp_perspective

__all__ = [
    "gaussian_nll",
    "homography_from_points",
    "invertible",
    "normal_noise",
    "reparameterize",
    "sample_crops",
    "sample_views",
    "warp_perspective",
]
