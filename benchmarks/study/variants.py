"""Forms of a data set: cut for validation, and with every image given a fixed random quarter turn."""

import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from aet_ext._support.errors import InputError
from aet_ext._support.files import write_atomically
from aet_ext.images import ImageFormat, survey
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.inputs.splits import hold_out
from aet_ext.paper.measurement import digest

_VALIDATION = 0.1


def write_variant(data: Path, folder: Path, *, validation: bool, turned: bool) -> Path:
    """An array file with a train and a test split, named by a hash of what it holds."""
    catalog = (inputs := Inputs(Given(data))).catalog
    typical = survey(catalog.train)
    form = ImageFormat(typical.height, typical.width, typical.channels)
    if turned and form.height != form.width:
        raise InputError(f"quarter turns need square images, and {data} has {form.height}x{form.width}")
    train = inputs.train(form)
    if not len(train) or len(train.annotations.rows) < len(train):
        raise InputError(f"the study needs a label for every training image of {data}")
    if validation:
        train, test = map(train.subset, hold_out(train, train.annotations.rows, _VALIDATION))
    elif scored := catalog.scored():
        test = inputs.load(scored[1], form)
    else:
        raise InputError(f"{data} has no test split with labels, so only a validation plan can use it")

    path = folder / f"{digest({'turned': turned}, [train.fingerprint(), test.fingerprint()])}.npz"
    if not path.exists():
        arrays = {}
        for seed, (name, images) in enumerate({"train": train, "test": test}.items()):
            pixels = images.images.read(torch.arange(len(images)))
            arrays[f"x_{name}"] = (turn_each(pixels, seed) if turned else pixels).numpy()
            arrays[f"y_{name}"] = images.labels.numpy()
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getvalue())
    return path


def turn_each(images: Tensor, seed: int) -> Tensor:
    turns = torch.randint(4, (len(images),), generator=torch.Generator().manual_seed(seed))
    turned = torch.empty_like(images)
    for count in range(4):
        turned[turns == count] = images[turns == count].rot90(count, (2, 3))
    return turned
