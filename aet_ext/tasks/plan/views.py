"""How images are changed in training, and what decodes the change."""

from ...config.arguments import takes
from ...config.build import method_of, spell_model
from ...config.schema import Config
from ...config.tables import Table, convert
from ...transforms import Projective
from . import Plan

_FOLLOWING = "only what keeps the label is changed"
_MATCHING = {"turn_weight": 5.0, "smallest_area": 0.6, "color_strength": 0.5, "gray_share": 0.1}
_COLOURS = {"color_strength": 0.7, "gray_share": 0.2}
# Upright pairs are turned as a whole, and not against each other. The targets are standardised for that.
_UNTURNED = {
    "quarter_turns": False,
    "whole_pixels": False,
    "target_mean": (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0),
    "target_std": (0.25, 0.12, 0.11, 0.12, 0.25, 0.11, 0.17, 0.17),
}


def choose_views(plan: Plan) -> None:
    config = plan.config

    def choose(reason: str, settings: Table) -> None:
        plan.choose(
            reason, model={key: value for key, value in settings.items() if takes(method_of(config), key)}
        )

    spelled, (height, width) = spell_model(config.model), config.network_images.size
    if height != width or config.preprocessing.get("crop"):
        choose("a crop, or the turn of an oblong frame, shrinks the image", {"antialias": True})
    elif not config.upright and config.model.get("turn_weight"):
        # With one vote an image is turned twice, and an oblong one would be stretched each time.
        choose("enough for square images", {"voting_turns": 1})
    if spelled["method"] == "contrastive-aet" and not config.upright:
        choose('decoding turns makes features worse where there is no "up"', {"turn_weight": 0.0})
    strong = _MATCHING if spelled.get("decoding") == "matching" else _COLOURS if crops_freely(config) else {}
    choose("these won with this decoder", strong)
    if strong and config.backbone["name"] in ("small", "residual"):
        plan.choose("these won with this decoder", backbone={"dense_top": True})
    if strong or spelled.get("color_strength"):
        if config.symmetry.color == "fixed":
            choose(_FOLLOWING, {"color_strength": 0.0, "gray_share": 0.0})
        elif config.symmetry.color == "mild" or config.pretrained:
            # A pretrained network has learned to overlook colour, so that is what ours can add.
            choose(_FOLLOWING, {"color_strength": 0.2, "gray_share": 0.0})
    if spelled.get("decoding") in ("views", "matching"):
        _choose_warps(plan, two_views=spelled["decoding"] == "views")


def crops_freely(config: Config) -> bool:
    """Whether one of the paper's methods has views that are ours, and not the paper's."""
    spelled = spell_model(config.model)
    return spelled.get("decoding") == "views" or (
        spelled["method"] == "rotnet" and spelled["smallest_area"] < 1
    )


def _choose_warps(plan: Plan, two_views: bool) -> None:
    upright, given = plan.config.upright, plan.named("transform")
    is_window = two_views and (not given or _names_window(plan))
    name = given.get("name", "window" if is_window else "projective")
    turns_itself = convert(given.get("quarter_turns", False), bool, "transform.quarter_turns")
    keeps_up = upright and (name == "window" or (name == "projective" and not turns_itself))
    if name == "window":
        plan.choose("the family that won", transform={"name": name})
    elif keeps_up:
        plan.choose("upright pairs are turned as a whole", transform=_UNTURNED)
    if two_views and keeps_up:
        plan.choose("upright pairs are turned as a whole", model={"turn_weight": 1.0})


def follow_symmetry(plan: Plan) -> None:
    """Comes before the network's size, which depends on whether there is an "up"."""
    config, spelled = plan.config, spell_model(plan.config.model)
    if not config.symmetry.mirror:
        plan.choose(_FOLLOWING, preprocessing={"flip": False})
    if (
        not config.symmetry.upright
        and "upright" in spelled
        and spelled.get("decoding", "views") in ("views", "matching")
    ):
        plan.choose(_FOLLOWING, model={"upright": False})
    if not plan.config.upright and spelled.get("decoding") == "views" and not _names_window(plan):
        plan.overrule('with no "up", only matching among decoys has helped', model={"decoding": "matching"})


def _names_window(plan: Plan) -> bool:
    """Options with no name are those of `projective`, unless it lacks one of them."""
    given = plan.named("transform")
    return given["name"] == "window" if "name" in given else not all(takes(Projective, key) for key in given)
