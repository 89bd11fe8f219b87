"""What a run takes from its teacher: settings, classes, and an answer for each image."""

import msgspec
import torch
import torch.nn.functional as F
from torch import Tensor

from .._support import messages
from .._support.errors import InputError
from .._support.messages import option
from ..config.tables import Table
from ..data import Survey
from ..data.inputs import Inputs
from ..inference.feature_space import FeatureSpace, sample
from ..inference.features import probabilities
from ..inference.sources import Extractor
from ..models import Classifier
from ..models.student import TAUGHT_FEATURES
from ..runs.folder import RunFolder
from .image_settings import inheritable

_FITTED_IMAGES = 6000


def student_method(teacher: RunFolder) -> str:
    return "student" if teacher.has_classifier else "feature-student"


def student_classes(teacher: RunFolder, own: tuple[str, ...]) -> tuple[str, ...]:
    return teacher.record.classes if teacher.has_classifier else own


def from_teacher(teacher: RunFolder, typical: Survey) -> Table:
    """The student reads the same channels in the same units, and agrees on turns and mirror images."""
    theirs = msgspec.to_builtins(teacher.config)
    images = {key: value for key, value in inheritable(theirs["images"], typical).items() if key != "size"}
    return {"images": images, "preprocessing": {"flip": theirs["preprocessing"].get("flip", True)}}


def answers(teacher: RunFolder, inputs: Inputs, count: int, device: torch.device) -> Tensor:
    """For each of the `count` training images, its features' leading components, then any probabilities."""
    images = inputs.train(teacher.config.images.format())
    if len(images) != count:
        raise InputError(
            f"{option('teacher', teacher.path)} can read {len(images):,} of the {count:,} images"
        )
    messages.note(f"asking {teacher.path} about {len(images):,} images")
    model = teacher.model_for_use(device)
    space = FeatureSpace.of(Extractor(model), images)
    fitted = space.features(images.subset(sample(torch.arange(count), _FITTED_IMAGES)))
    mean = fitted.mean(0)
    axes = torch.linalg.svd(fitted - mean, full_matrices=False).Vh[:TAUGHT_FEATURES]
    axes = F.pad(axes, (0, 0, 0, TAUGHT_FEATURES - len(axes)))
    parts = torch.arange(count).split(_FITTED_IMAGES)
    columns = [torch.cat([(space.features(images.subset(rows)) - mean) @ axes.T for rows in parts])]
    if isinstance(model, Classifier):
        columns.append(torch.cat(list(probabilities(model, images))))
    return torch.cat(columns, 1)
