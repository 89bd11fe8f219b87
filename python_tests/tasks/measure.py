"""A whole task in one file, as an example: it predicts one number for each image."""

from dataclasses import dataclass

import torch
from torch import Tensor

from aet_ext import InputError
from aet_ext.export.output import new_file
from aet_ext.export.tables import write_table
from aet_ext.features.space import FeatureSpace, LinearMap
from aet_ext.inputs.annotations import UNLABELLED, Annotations
from aet_ext.inputs.listing import Catalog, Listing
from aet_ext.predictor import Predictor
from aet_ext.protocols.scored_split import scored_split
from aet_ext.tasks.image_task import ImageTask


@dataclass(frozen=True, eq=False, kw_only=True)
class Numbers(Annotations):
    values: Tensor


@dataclass
class Measurements:
    paths: list[str]
    values: Tensor


def as_numbers(listing):
    """The table's cells were read as names of classes. Splits see one class: the images that have a value."""
    names, found = listing.annotations.names(), listing.annotations
    return Listing(
        listing.originals,
        listing.rows,
        Numbers(
            labels=torch.tensor([UNLABELLED if name is None else 0 for name in names]),
            classes=("value",),
            groups=found.groups,
            group_names=found.group_names,
            values=torch.tensor([float(name or 0) for name in names]),
        ),
    )


class Measure(ImageTask):
    def read(self, given):
        found = given.find()
        return Catalog(found.description, {name: as_numbers(each) for name, each in found.splits.items()})

    def fit(self, job):
        space, known = FeatureSpace.fit(job.networks, job.pool.images), job.pool.annotated()
        features, values = space.of(known.images), known.annotations.values
        mean = features.mean(0)
        centred = features - mean
        ridge = centred.T @ centred + 0.01 * torch.eye(space.width)
        weight = torch.linalg.solve(ridge, centred.T @ values)
        head = LinearMap(weight[None], (values.mean() - weight @ mean)[None])
        return Predictor(job.networks, job.classes, space=space, head=head)

    def evaluate(self, run, given, device, protocol, changes):
        if protocol or any(changes):
            raise InputError("measurements are scored in one way, with no settings")
        test = scored_split(run.folder, run.inputs.to_score(given)).test
        errors = torch.cat([*run.predictor(device).answers(test.images)])[:, 0] - test.annotations.values
        return {"mean_error": float(errors.abs().mean()), "test_images": len(test)}

    def predict(self, run, request, device):
        if request.examples or request.details:
            raise InputError("measurements have no examples or details")
        with new_file(request.out, request.overwrite) as file:
            parts = run.inputs.find(request.images).every_split(run.config.images.format())
            batches = [batch for part in parts for batch in run.predictor(device).answers(part.images)]
            found = Measurements(
                [name for part in parts for name in part.images.names], torch.cat(batches)[:, 0]
            )
            write_table(file, ["path", "value"], zip(found.paths, found.values.tolist(), strict=True))
        return found
