"""AET's loss beside that of the masks: from a crop and its warp, the U-Net's encoder must tell the warp."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aet_ext.models import Output
from aet_ext.models.unet import SelfTraining
from aet_ext.ops import warp_perspective

_PAIRS, _WEIGHT = 4, 0.3


class Decoding(SelfTraining):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        width = self.network.middle[0].out_channels
        self.decoder = nn.Sequential(nn.Linear(2 * 16 * width, 128), nn.ReLU(), nn.Linear(128, 4))

    def forward(self, *batches: Tensor) -> Output:
        output, crops = super().forward(*batches), batches[3][:_PAIRS]
        angle, zoom = 2 * torch.pi * torch.rand(len(crops)), (0.2 * torch.randn(2, len(crops))).exp()
        cos, sin, middle = angle.cos(), angle.sin(), torch.full((2, 1), (crops.shape[-1] - 1) / 2)
        linear = torch.stack([cos * zoom[0], -sin * zoom[1], sin * zoom[0], cos * zoom[1]], 1).view(-1, 2, 2)
        with torch.autocast("cpu", enabled=False):
            warped = warp_perspective(
                crops, torch.cat([linear, middle - linear @ middle], 2), padding="reflection"
            )
        maps, both = [], torch.cat([crops, warped])
        with self.network.down[-1].register_forward_hook(lambda _module, _inputs, found: maps.append(found)):
            self.network(both, batches[4][:_PAIRS].repeat(2, 1, 1, 1))
        decoded = self.decoder(torch.cat(F.adaptive_avg_pool2d(maps[0], 4).flatten(1).chunk(2), 1))
        error = F.mse_loss(decoded.float(), linear.flatten(1))
        return Output(output.loss + _WEIGHT * error, output.terms | {"decoding": error})


@contextmanager
def decoding_warps() -> Iterator[None]:
    with mock.patch("aet_ext.tasks.segment.job.SelfTraining", Decoding):
        yield
