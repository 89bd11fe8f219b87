"""A model of masks as an ONNX file for images of any size."""

import json

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ..._support.errors import Stopped
from ...export.onnx_model import TOLERANCE, session_of, trace
from .segmenter import Segmenter


class _Outputs(nn.Module):
    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.segmenter = segmenter

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        shares = self.segmenter(images)
        return shares.argmax(1).to(torch.uint8), shares


def to_onnx(segmenter: Segmenter) -> tuple[bytes, list[str]]:
    """The file's content, and lines that say how to feed it."""
    images, outputs, generator = segmenter.config.images, _Outputs(segmenter).eval(), np.random.default_rng(0)
    channels = images.format().given_channels

    def trial(count: int, height: int, width: int) -> np.ndarray:
        noise = generator.random((count, channels, height, width), np.float32)
        return (
            min(images.low) + (max(images.high) - min(images.low)) * noise
            if images.dtype
            else (256 * noise).astype(np.uint8)
        )

    side = segmenter.settings.shrink
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    model = trace(
        outputs, torch.from_numpy(trial(2, 75 * side, 101 * side)), free, "images", ["mask", "probabilities"]
    )
    onnx.helper.set_model_props(model, {"classes": json.dumps(segmenter.classes, ensure_ascii=False)})
    content = model.SerializeToString()
    session, worst = session_of(content), 0.0
    for shape in ((1, 17, 23), (2, 64, 64), (1, 130, 47)):
        pixels = trial(*shape)
        shares = torch.from_numpy(session.run(["probabilities"], {"images": pixels})[0])
        worst = max(
            worst, float((shares - segmenter.predict(torch.from_numpy(pixels))).abs().max().nan_to_num(1))
        )
    if worst > TOLERANCE:
        raise Stopped(f"onnxruntime's answers differ from torch's by {worst:.1e}, so nothing was written")
    kind = "float32 in the images' own units" if images.dtype else "uint8"
    return content, [
        f"input: images, {kind}, N x {channels} x H x W",
        f"outputs: mask, N x H x W class numbers; probabilities, N x {len(segmenter.classes)} x H x W",
        f"onnxruntime agrees with torch to {worst:.0e} on trial images",
    ]
