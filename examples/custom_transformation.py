"""A family of transformations of your own, decoded beside one of ours.

python examples/custom_transformation.py
"""

import torch

from aet_ext import AET
from aet_ext.models import Small
from aet_ext.transforms import Compose, QuarterTurn, Transformation


class Zoom(Transformation):
    """Scales about the centre by 1/2 to 2. The target is the factor's logarithm, which lies in [-1, 1]."""

    continuous = 1

    def draw(self, count, size, *, device="cpu", generator=None):
        target = 2 * torch.rand(count, 1, device=device, generator=generator) - 1
        return self.to_matrices(target, size), target

    def to_matrices(self, target, size):
        factor = 2 ** target[:, 0]
        matrices = torch.eye(3, device=target.device).repeat(len(target), 1, 1)
        # Matrices take source (x, y) to destination, with pixel centres at whole numbers.
        for axis, side in enumerate(reversed(size)):
            matrices[:, axis, axis] = factor
            matrices[:, axis, 2] = (1 - factor) * (side - 1) / 2
        return matrices


torch.manual_seed(0)
model = AET(backbone=Small(width=16), transform=Compose([Zoom(), QuarterTurn()]))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
# Noise under a light from above stands in for images that have an "up".
light = torch.linspace(1, 0.2, 16)[:, None]

for step in range(101):
    output = model(torch.rand(32, 3, 16, 16) * light)
    optimizer.zero_grad()
    output.loss.backward()
    optimizer.step()
    if step % 25 == 0:
        # A target has its continuous columns first, then its classes.
        decoded, true = output.posterior.mode(), output.pair.target
        error = (decoded[:, 0] - true[:, 0]).abs().mean()
        right = (decoded[:, 1] == true[:, 1]).float().mean()
        print(f"step {step}: zoom off by {error:.2f} octaves, {right:.0%} of turns right")
