"""The networks."""

from .alexnet import AlexNet
from .base import Backbone, Trunk
from .conv13 import Conv13
from .nin import NIN
from .residual import Residual
from .small import Small

__all__ = ["NIN", "AlexNet", "Backbone", "Conv13", "Residual", "Small", "Trunk"]
