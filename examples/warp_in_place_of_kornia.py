"""The warp alone, where you would call kornia's: aligning two images by gradient descent.

    kornia.geometry.get_perspective_transform(a, b)  ->  homography_from_points(a, b)
    kornia.geometry.warp_perspective(x, m, size)     ->  warp_perspective(x, m, size)

python examples/warp_in_place_of_kornia.py
"""

import importlib.util

import torch
import torch.nn.functional as F

from aet_ext.ops import homography_from_points, warp_perspective

torch.manual_seed(0)
size = (48, 64)
image = F.interpolate(torch.rand(1, 3, 5, 6), size, mode="bicubic")
corners = torch.tensor([[[0.0, 0.0], [63.0, 0.0], [63.0, 47.0], [0.0, 47.0]]])
moved = corners + 3 * torch.randn(1, 4, 2)

matrices = homography_from_points(corners, moved)
warped = warp_perspective(image, matrices, size)

if importlib.util.find_spec("kornia"):
    from kornia import geometry

    theirs = geometry.warp_perspective(image, geometry.get_perspective_transform(corners, moved), size)
    print(f"largest difference from kornia: {(warped - theirs).abs().max():.1e}")

# Gradients pass through the warp and the solver, so the corners can be found from the pixels.
guess = corners.clone().requires_grad_()
optimizer = torch.optim.Adam([guess], lr=0.2)
for _ in range(200):
    optimizer.zero_grad()
    F.mse_loss(warp_perspective(image, homography_from_points(corners, guess), size), warped).backward()
    optimizer.step()
print(f"corners found to within {(guess - moved).abs().max():.3f} pixels")
