"""The resolver's choices of how images are changed in training, and of what decodes the change."""

from msgspec.structs import replace

from ..config.schema import Draft
from ..config.tables import Table, convert
from ..runs.build import method_of, spell_model, takes
from .image_settings import holds_measurements

_MATCHING = {"turn_weight": 5.0, "smallest_area": 0.6, "color_strength": 0.5, "gray_share": 0.1}
_ROTNET = {"color_strength": 0.7, "gray_share": 0.2}
# Upright pairs are turned as a whole, and not against each other. The targets are standardised for that.
_UNTURNED = {
    "quarter_turns": False,
    "whole_pixels": False,
    "target_mean": (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0),
    "target_std": (0.25, 0.12, 0.11, 0.12, 0.25, 0.11, 0.17, 0.17),
}


def with_views(draft: Draft) -> Draft:
    """`draft` with what it leaves open of them."""
    spelled, (height, width) = spell_model(draft.model), draft.images.size
    matches = spelled.get("decoding") == "matching"
    # Only a crop, or the turn of an oblong frame, makes a view shrink its image.
    views: Table = {"antialias": height != width or bool(draft.preprocessing.get("crop"))}
    # With one vote an image is turned twice, and an oblong one would be stretched each time.
    if not (draft.upright or views["antialias"]):
        views["voting_turns"] = 1
    if matches:
        views |= _MATCHING
    elif spelled["method"] == "rotnet" and spelled["smallest_area"] < 1:
        views |= _ROTNET
    if "color_strength" in views and draft.backbone["name"] == "small":
        draft = replace(draft, backbone={"dense_top": True} | draft.backbone)
    recolours = bool(views.get("color_strength", spelled.get("color_strength")))
    if recolours and holds_measurements(draft.images):
        views |= {"color_strength": 0.0, "gray_share": 0.0}
    elif recolours and (draft.pretrained or not draft.upright):
        # Colour tells stains and land cover apart, and a pretrained network has learned to overlook it.
        views |= {"color_strength": 0.2, "gray_share": 0.0}
    views = {key: value for key, value in views.items() if takes(method_of(draft), key)}
    draft = replace(draft, model=views | draft.model)

    if matches and draft.upright and draft.transform.get("name", "projective") == "projective":
        turns = convert(draft.transform.get("quarter_turns", False), bool, "transform.quarter_turns")
        draft = draft if turns else replace(draft, transform=_UNTURNED | draft.transform)
    return draft
