"""A stored run's networks, with their weights."""

from .._support.errors import InputError
from .._support.tensors import load_into, under
from ..config.build import build_pretrained
from ..features.networks import Networks
from ..features.pretrained import PretrainedFeatures
from ..models.backbones.external import External
from .folder import PRETRAINED, RunFolder
from .migrations import recipe_of


def own_network(run: RunFolder, *, in_own_units: bool = False) -> Networks:
    """What the run's steps trained, if anything. Under a head, the units are converted before it."""
    if not run.config.has_network:
        return Networks(run.config)
    networks = Networks.build(
        run.config, run.network_classes, in_own_units=in_own_units and not run.config.head
    )
    assert networks.own is not None
    run.checkpoints.load_weights(networks.own.eval())
    return networks


def pretrained_network(run: RunFolder) -> PretrainedFeatures | None:
    """From the run's own copy, so that nothing is downloaded."""
    if run.config.pretrained is None:
        return None
    backbone = build_pretrained(run.config, fetch=False)
    load_into(backbone, under("backbone.", run.tensors(PRETRAINED)), run.path / PRETRAINED)
    return by_own_recipe(run, backbone)


def by_own_recipe(run: RunFolder, backbone: External) -> PretrainedFeatures:
    settings = run.config.pretrained
    assert settings is not None
    if (recipe := recipe_of(run.record, backbone, run.fitted())) is None:
        raise InputError(
            f"{settings.name} no longer gives the features that {run.path} was fitted on. Install the "
            f"version of its library that the run was made with ({run.record.written_by}), or train again"
        )
    return PretrainedFeatures(backbone, run.config, recipe)
