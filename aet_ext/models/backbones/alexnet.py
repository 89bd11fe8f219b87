"""AlexNet with batch norm, the paper's model for ImageNet."""

from torch import nn

from .base import Backbone, Trunk


class AlexNet(Backbone):
    """AlexNet with batch norm, the paper's network for ImageNet. It takes 224x224 images only.

    `conv1` to `conv4` are the encoder, and `conv5` and `fc` belong to the decoder. Each pool opens the next
    layer, so that a probe sees a convolution's full map.

    Args:
        in_channels: The images' channels.

    Example:
        >>> AlexNet()(torch.randn(2, 3, 224, 224)).shape
        torch.Size([2, 256, 13, 13])
    """

    def __init__(self, in_channels: int = 3) -> None:
        layers = {
            "conv1": nn.Sequential(*_conv(in_channels, 64, 11, stride=4, padding=2)),
            "conv2": nn.Sequential(nn.MaxPool2d(3, 2), *_conv(64, 192, 5, padding=2)),
            "conv3": nn.Sequential(nn.MaxPool2d(3, 2), *_conv(192, 384, 3)),
            "conv4": nn.Sequential(*_conv(384, 256, 3)),
        }
        super().__init__(layers, in_channels=in_channels, out_channels=256)

    def decoder_trunk(self) -> Trunk:
        dense = nn.Sequential(nn.MaxPool2d(3, 2), nn.Flatten(), *_linear(256 * 6 * 6), *_linear(4096))
        return Trunk({"conv5": nn.Sequential(*_conv(256, 256, 3)), "fc": dense}, 4096)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, padding),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]


def _linear(inputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, 4096, bias=False), nn.BatchNorm1d(4096), nn.ReLU(inplace=True)]
