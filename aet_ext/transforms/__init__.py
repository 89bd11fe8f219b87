"""What is decoded: families of transformations, and the sampler that makes pairs from them."""

from .affine import Affine
from .base import Transformation
from .compose import Compose
from .discrete import Flip, QuarterTurn
from .pair import Pair, PairSampler
from .preprocessing import Preprocessing
from .projective import Projective
from .view import ViewSampler

__all__ = [
    "Affine",
    "Compose",
    "Flip",
    "Pair",
    "PairSampler",
    "Preprocessing",
    "Projective",
    "QuarterTurn",
    "Transformation",
    "ViewSampler",
]
