"""The warp alone, where you would call kornia's: aligning two images by gradient descent.

    kornia.geometry.get_perspective_transform(a, b)  ->  homography_from_points(a, b)
    kornia.geometry.warp_perspective(x, m, size)     ->  warp_perspective(x, m, size)

python examples/warp_in_place_of_kornia.py [PHOTOGRAPH]
"""

import argparse
import importlib.util

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur, pil_to_tensor

from aet_ext.ops import homography_from_points, warp_perspective


def corners_of(image: Tensor) -> Tensor:
    bottom, right = image.shape[2] - 1.0, image.shape[3] - 1.0
    return torch.tensor([[[0, 0], [right, 0], [right, bottom], [0, bottom]]])


def blurred(image: Tensor, sigma: float) -> Tensor:
    taps = 2 * round(2.5 * sigma) + 1
    return gaussian_blur(gaussian_blur(image, [taps, 1], sigma), [1, taps], sigma)


def refine(guess: Tensor, image: Tensor, target: Tensor) -> Tensor:
    guess = guess.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([guess], max_iter=40, line_search_fn="strong_wolfe")

    def mismatch() -> Tensor:
        optimizer.zero_grad()
        # Gradients pass through the warp and the solver, so the corners can be found from the pixels.
        matrices = homography_from_points(corners_of(image), guess)
        errors = (warp_perspective(image, matrices, padding="border") - target).square()
        # Only where the two overlap: elsewhere the target shows what the image never saw.
        valid = warp_perspective(torch.ones_like(image[:, :1]), matrices)
        # The logarithm makes the steps independent of the contrast.
        loss = ((valid * errors).sum() / valid.sum() + 1e-8).log()
        loss.backward()
        return loss

    optimizer.step(mismatch)
    return guess.detach()


def align(image: Tensor, target: Tensor) -> Tensor:
    """Where the corners of `image` lie in `target`."""
    guess = corners_of(image)
    # A gradient sees only about as far as the blur reaches, so start coarse and end sharp.
    for fraction in (1 / 16, 1 / 32, 1 / 64):
        sigma = fraction * min(image.shape[2:])
        guess = refine(guess, blurred(image, sigma), blurred(target, sigma))
    return refine(guess, image, target)


def load(path: str | None) -> Tensor:
    if path is None:
        return F.interpolate(torch.rand(1, 3, 12, 16), (48, 64), mode="bicubic")
    with Image.open(path) as photograph:
        photograph.thumbnail((256, 256))
        return pil_to_tensor(photograph.convert("RGB"))[None] / 255


def main() -> None:
    parser = argparse.ArgumentParser(description="Warps a picture at random, and finds that warp again.")
    parser.add_argument("photograph", nargs="?", help="by default, a random picture")
    torch.manual_seed(0)
    image = load(parser.parse_args().photograph)
    corners = corners_of(image)
    moved = corners + 0.05 * min(image.shape[2:]) * torch.randn(1, 4, 2)
    matrices = homography_from_points(corners, moved)

    if importlib.util.find_spec("kornia"):
        from kornia import geometry

        theirs = geometry.warp_perspective(
            image, geometry.get_perspective_transform(corners, moved), image.shape[2:]
        )
        print(
            f"largest difference from kornia: {(warp_perspective(image, matrices) - theirs).abs().max():.1e}"
        )

    found = align(image, warp_perspective(image, matrices, padding="reflection"))
    print(f"corners moved by up to {(moved - corners).abs().max():.1f} pixels")
    print(f"corners found to within {(found - moved).abs().max():.3f} pixels")


if __name__ == "__main__":
    main()
