"""What is decoded: families of transformations, and the sampler that makes pairs from them."""

from typing import TYPE_CHECKING, Any

from .affine import Affine
from .base import Transformation
from .compose import Compose
from .discrete import Flip, QuarterTurn
from .pair import Pair, PairSampler
from .preprocessing import Preprocessing
from .projective import Projective
from .view import ViewSampler
from .window import Window

if TYPE_CHECKING:
    from .random_warp import RandomWarp

__all__ = [
    "Affine",
    "Compose",
    "Flip",
    "Pair",
    "PairSampler",
    "Preprocessing",
    "Projective",
    "QuarterTurn",
    "RandomWarp",
    "Transformation",
    "ViewSampler",
    "Window",
]


def __getattr__(name: str) -> Any:
    # Importing torchvision takes a second or more, and only this class needs it.
    if name == "RandomWarp":
        from .random_warp import RandomWarp

        return RandomWarp
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
