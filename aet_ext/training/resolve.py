"""Every automatic choice, made once: keywords become a draft, and the draft a final `Config`.

From weakest to strongest, a setting comes from the choices here, a parent run, the preset, and the caller.
Resuming and loading never come through here.
"""

import math
from collections.abc import Sequence

import msgspec
import torch
from msgspec.structs import asdict, replace

from .._support import messages, processes, user_code
from .._support.errors import InputError, choose
from .._support.messages import option
from ..config.schema import Config, Draft, Images, Phase, Schedule
from ..config.tables import Table, convert, merge, read_preset, same, with_options
from ..data import ImageSet, Listing, Survey, survey
from ..data.inputs import Inputs
from ..data.splits import spread
from ..engine.devices import bfloat16_is_faster
from ..engine.trial import count_steps, rehearse
from ..models.backbones import external_names
from ..models.backbones.external import Traits
from ..models.student import TAUGHT_FEATURES
from ..runs.build import (
    BACKBONES,
    METHODS,
    STUDENTS,
    build_model,
    find_method,
    method_of,
    methods_taking,
    spell_out,
    takes,
)
from ..runs.folder import RunFolder
from . import PRESETS
from .batches import make_feed, make_split, with_fitting_batches
from .class_shares import skewed_shares
from .head_settings import ask_for_head, with_head
from .image_settings import choose_shape, inheritable, with_range
from .network_settings import backbone_name, for_own_network
from .teaching import from_teacher, student_classes, student_method
from .view_settings import with_views

# The side of a square with as many pixels as each device trains on at a useful pace.
_LARGEST_SIDE = {"cpu": 64, "cuda": 128}
_STATISTICS_IMAGES = 1024
_BATCHES_AN_EPOCH = 64

# A library's networks halve an image five times, so below 64 pixels their last map is a single value.
_LIBRARY_SMALLEST_SIDE, _LIBRARY_STRIDE = 64, 32
# On a CPU, a third of the work of the usual 224.
_PRETRAINED_SIDE_ON_CPU = 128
_LIBRARY_BATCHES = {"cpu": (16, 16), "cuda": (64, 32)}
_LIBRARY_MUON_ROWS = 32
# The usual peaks, by optimiser and whether the weights are pretrained. SGD from scratch needs no limit.
_LIBRARY_HIGHEST_RATE = {
    ("adamw", True): 1e-4,
    ("adamw", False): 1e-3,
    ("muon", True): 1e-4,
    ("muon", False): 1e-3,
    ("sgd", True): 1e-3,
}
# With Muon and pretrained weights, by `benchmarks.fine_tuning`. A ResNet's rate destroys a ViT's features.
_RESNET_RATE, _VIT_RATE = 1e-3, 1e-5


def request(
    options: Sequence[Table],
    *,
    method: str | None,
    preset: str | None,
    labelled: bool,
    upright: bool,
    pretrained: bool = False,
    frozen: bool = False,
    parent: RunFolder | None = None,
    teacher: RunFolder | None = None,
) -> Table:
    """The caller's `options`, in order, on top of their preset or of the default one for their method."""
    if teacher is not None:
        return _student(
            options, preset, teacher, upright, method=method, pretrained=pretrained, frozen=frozen
        )
    if method is not None:
        options = [{"model": {"method": method}}, *options]
    if frozen:
        if preset is not None:
            raise InputError(f"{option('frozen', True)} trains no network, so it takes no {option('preset')}")
        # A pretrained network takes images as they come, and a parent has had its say on their "up".
        return ask_for_head(
            merge({}, *options), pretrained=pretrained, frozen=True, parent=parent.config if parent else None
        )

    given = _on_preset(options, method, preset, "pseudo-label-sat" if labelled else "contrastive-aet")
    if (name := convert(given["model"], Table, "model").get("method")) in tuple(STUDENTS):
        raise InputError(f"the method {name} needs {option('teacher', ...)}")
    names_backbone = "name" in convert(given.get("backbone", {}), Table, "backbone")
    if pretrained and (names_backbone or (parent and parent.config.backbone.get("pretrained"))):
        given = merge(given, {"backbone": {"pretrained": True}})
    elif pretrained:
        # Features that have seen no label can be tested by cross-validation, and outlive a change of labels.
        given = _on_preset(options, method, preset, "contrastive-aet")
        given = ask_for_head(given, pretrained=True, frozen=False, parent=parent.config if parent else None)
    if upright:
        return given
    name = given["model"].get("method")
    if not takes(find_method(name), "upright"):
        able = " or ".join(methods_taking("upright"))
        raise InputError(f"{option('upright', False)} needs the method {able}, not {name}")
    return merge(given, {"model": {"upright": False}})


def _student(
    options: Sequence[Table], preset: str | None, teacher: RunFolder, upright: bool, **others: object
) -> Table:
    method = student_method(teacher)
    given = _on_preset([{"model": {"method": method}}, *options], None, preset or "student", method)
    others |= {"method": given["model"].get("method") != method or others["method"]}
    others["pretrained"] = others["pretrained"] or "pretrained" in given or "head" in given
    if name := next((name for name, value in others.items() if value), None):
        raise InputError(
            f"{option('teacher', ...)} trains a network in its own way, so it takes no {option(name)}"
        )
    model = {"upright": teacher.config.upright} | given["model"] | ({} if upright else {"upright": False})
    return given | {"model": model}


def resolve(
    given: Table,
    inputs: Inputs,
    device: torch.device,
    parent: RunFolder | None = None,
    teacher: RunFolder | None = None,
) -> Config:
    """The final settings of a new run. A trial step shows that they work, before there is a folder."""
    listing = inputs.catalog.train
    typical = survey(listing)
    size_is_given = "size" in convert(given.get("images", {}), Table, "images")
    if convert(given.get("head", {}), Table, "head").get("frozen"):
        return Config(
            **asdict(
                with_head(_frozen(given, listing, device, typical, parent), typical, size_is_given, device)
            )
        )

    given = _inherit(given, parent, typical) if parent else given
    draft = choose_network(
        merge(from_teacher(teacher, typical), given) if teacher else given, listing, device, typical
    )
    if draft.head or draft.pretrained:
        draft = with_head(draft, typical, size_is_given, device)
    if draft.pool_head and (draft.head or not method_of(draft).uses_labels):
        raise InputError("pool_head is for a method that learns from labels, in a run with no other head")
    images = inputs.train(draft.network_images.format())
    draft = _with_pixel_statistics(draft, images)

    split = make_split(draft, inputs, images)
    draft = with_fitting_batches(draft, len(split.unlabeled))
    classes, answers = images.classes, None
    if teacher:
        classes = student_classes(teacher, images.classes)
        answers = torch.full((len(images), TAUGHT_FEATURES + teacher.has_classifier * len(classes)), 0.1)
    feed = make_feed(draft, images, split, device, answers)
    model = build_model(draft, classes).to(device)
    rehearse(model, feed, draft.training, f"{draft.model['method']} on the backbone {draft.backbone['name']}")
    if takes(method_of(draft), "class_shares") and draft.model["class_shares"] is None:
        shares = processes.from_first(skewed_shares(draft, images, split, device))
        draft = replace(draft, model=draft.model | {"class_shares": shares})
    return Config(**asdict(replace(draft, training=count_steps(model, feed, draft.training))))


def _on_preset(options: Sequence[Table], method: str | None, preset: str | None, default: str) -> Table:
    if preset is None and user_code.is_named(method):
        preset = "quick"
    elif preset is None:
        preset = f"quick-{default if method is None else choose(method, METHODS, option('method'))}"
    # A preset need not name a method.
    return merge({"model": {"method": default}}, with_options(read_preset(preset, PRESETS), *options))


def _frozen(
    given: Table, listing: Listing, device: torch.device, typical: Survey, parent: RunFolder | None
) -> Draft:
    """A parent's networks stay as they are, and are fed as they were."""
    if parent is None:
        draft = choose_network(_on_preset([given], None, None, "contrastive-aet"), listing, device, typical)
        return replace(draft, model={}, backbone={}, description=given.get("description", ""))
    fresh = ("labels", "seed", "calibrate", "pool_head", "tensorboard", "description", "unconfirmed")
    theirs = {key: value for key, value in msgspec.to_builtins(parent.config).items() if key not in fresh}
    return convert(merge(theirs, given), Draft)


def choose_network(
    given: Table, listing: Listing, device: torch.device, typical: Survey | None = None
) -> Draft:
    """`given`, with size, channels, backbone, batch, precision and rates chosen where it names none."""
    on_gpu = device.type == "cuda"
    chosen: Table = {"training": {}}
    if on_gpu:
        # Under a limit in epochs, a large batch would leave a small set few steps.
        batch = next((size for size in (256, 128) if len(listing) >= _BATCHES_AN_EPOCH * size), 64)
        chosen["training"] = {"batch_size": batch, "labeled_batch_size": batch // 4}
    if bfloat16_is_faster(device) and (on_gpu or _is_all_ours(given)):
        chosen["training"]["precision"] = "bfloat16"
    typical = typical or survey(listing)
    named = convert(given.get("images", {}), Table, "images")
    chosen["images"] = choose_shape(named, typical, _LARGEST_SIDE[device.type])

    def so_far() -> Draft:
        return convert(merge({"backbone": {}}, chosen, given), Draft)

    chosen["backbone"] = {"name": backbone_name(given, so_far().images.size)}
    draft = so_far()
    # A length in minutes depends on the machine's load as it is. Other runs repeat bit for bit.
    chosen["training"]["give_way"] = not on_gpu and draft.training.minutes is not None
    chosen = merge(chosen, for_own_network(draft, len(listing), device), _for_library(draft, given, device))
    chosen = merge(chosen, {"preprocessing": {"padding": min(so_far().images.size) // 8}})
    # With no "up", a head on the features of an image's turns is far better than the network's own.
    chosen["pool_head"] = draft.model["method"] == "pseudo-label-sat" and not (draft.upright or draft.head)
    draft = so_far()
    draft = replace(draft, images=with_range(_grey_as_colour(draft.images), listing, typical))
    return _with_backbone_rate(spell_out(with_views(draft)))


def _is_all_ours(given: Table) -> bool:
    """Other code may not run under autocast, or may be slower there."""
    method = convert(given.get("model", {}), Table, "model").get("method")
    backbone = convert(given.get("backbone", {}), Table, "backbone").get("name", "small")
    return method in (*METHODS, *STUDENTS) and backbone in tuple(BACKBONES)


def _grey_as_colour(images: Images) -> Images:
    """One chosen channel fills all three of a network that takes colour."""
    return (
        replace(images, bands=images.bands * 3) if (len(images.bands), images.channels) == (1, 3) else images
    )


def _inherit(given: Table, parent: RunFolder, typical: Survey) -> Table:
    """A parent's weights are of use only in its own network, fed its own kind of input."""
    if not parent.config.has_network:
        raise InputError(f"{parent.path} has no network of its own to train on; add {option('frozen', True)}")
    theirs = msgspec.to_builtins(replace(parent.config, images=parent.config.network_images))
    fixed = {
        "backbone": theirs["backbone"],
        "images": {"channels": theirs["images"]["channels"]},
        "preprocessing": {key: theirs["preprocessing"][key] for key in ("mean", "std")},
    }
    inherited = {key: theirs[key] for key in fixed} | {"images": inheritable(theirs["images"], typical)}
    ours = given.get("model", {})
    if all(
        ours.get(key, theirs["model"].get(key)) == theirs["model"].get(key) for key in ("method", "decoding")
    ):
        inherited["model"] = {key: value for key, value in theirs["model"].items() if key != "class_shares"}
    merged = merge(inherited, given)
    for table, values in fixed.items():
        for key, value in values.items():
            if not same(convert(merged[table], Table, table).get(key), value):
                raise InputError(
                    f"{option('start_from', parent.path)} has {table}.{key} = {value}, "
                    "which cannot be changed"
                )
    return merged


def _with_pixel_statistics(draft: Draft, images: ImageSet) -> Draft:
    """`draft` normalising by the images' own mean and deviation, where it names none."""
    if draft.preprocessing["mean"] and draft.preprocessing["std"]:
        return draft
    rows = spread(len(images), _STATISTICS_IMAGES)
    at_once = max(1, min(32, 2**22 // math.prod(images.format.shape)))
    moments = torch.zeros(2, images.format.channels, dtype=torch.float64)
    for batch in images.batches((part, None) for part in rows.split(at_once)):
        pixels = batch.double() / (255 if batch.dtype == torch.uint8 else 1)
        moments += torch.stack([pixels, pixels.square()]).mean((3, 4)).sum(1) / len(rows)
    mean, square = moments
    # A constant channel has no spread to divide by; one grey level stands in.
    measured = {"mean": mean, "std": (square - mean.square()).clamp(min=255**-2).sqrt()}
    filled = {
        key: draft.preprocessing[key] or tuple(round(value, 4) for value in values.tolist())
        for key, values in measured.items()
    }
    return replace(draft, preprocessing=draft.preprocessing | filled)


def _for_library(draft: Draft, given: Table, device: torch.device) -> Table:
    """Size, channels, normalisation and batch to choose in place of `draft`'s, which suit the data alone."""
    name = draft.backbone["name"]
    if not external_names.is_external(name) or (traits := external_names.traits(name)) is None:
        return {}
    pretrained = draft.backbone.get("pretrained", False)
    # Grey is read as colour, so that the weights fit the library's model as it comes.
    channels = given.get("images", {}).get(
        "channels", 3 if draft.images.channels == 1 else draft.images.channels
    )
    batch, labeled_batch = _LIBRARY_BATCHES[device.type]
    chosen: Table = {
        "images": {
            "size": _library_size(draft.images.size, traits, pretrained, device),
            "channels": channels,
        },
        "training": {"batch_size": batch, "labeled_batch_size": labeled_batch},
    }
    if device.type == "cpu":
        chosen["training"]["muon_rows"] = _LIBRARY_MUON_ROWS
    if pretrained and channels == len(traits.mean):
        chosen["preprocessing"] = {"mean": traits.mean, "std": traits.std}
    return chosen


def _with_backbone_rate(draft: Draft) -> Draft:
    """`draft` with the backbone on a scaled-down copy of the schedule, unless it has one of its own."""
    name, training = draft.backbone["name"], draft.training
    prefix = method_of(draft).trained_backbone
    if not external_names.is_external(name) or any(
        f"{prefix}.".startswith(f"{p}.") for p in training.schedule_for
    ):
        return draft
    highest = _highest_rate(name, training.optimizer, draft.backbone["pretrained"])
    phases = training.schedule.phases
    peak = max(max(phase.rate, phase.end_rate or 0) for phase in phases)
    if peak <= highest:
        return draft
    messages.note(f"the backbone's learning rate peaks at {highest:g}, that of the other layers at {peak:g}")
    factor = highest / peak
    scaled = tuple(Phase(p.start, p.rate * factor, p.end_rate and p.end_rate * factor) for p in phases)
    schedules = training.schedule_for | {prefix: Schedule(scaled, training.schedule.length)}
    return replace(draft, training=replace(training, schedule_for=schedules))


def _highest_rate(name: str, optimizer: str, pretrained: bool) -> float:
    if optimizer == "muon" and pretrained:
        if (traits := external_names.traits(name)) and traits.fixed_size:
            return _VIT_RATE
        if "resnet" in name:
            return _RESNET_RATE
    return _LIBRARY_HIGHEST_RATE.get((optimizer, pretrained), math.inf)


def _library_size(
    size: tuple[int, int], traits: Traits, pretrained: bool, device: torch.device
) -> tuple[int, ...]:
    if traits.fixed_size:
        return traits.side, traits.side
    side = math.sqrt(size[0] * size[1])
    if pretrained:
        wanted: float = min(traits.side, _PRETRAINED_SIDE_ON_CPU) if device.type == "cpu" else traits.side
    else:
        wanted = max(side, _LIBRARY_SMALLEST_SIDE)
    least = math.ceil(traits.smallest / _LIBRARY_STRIDE)
    # Sides are multiples of the stride. A step or two larger may be needed to keep nine tenths of the frame.
    sizes = [
        tuple(_LIBRARY_STRIDE * max(least, round(length * scale / side / _LIBRARY_STRIDE)) for length in size)
        for scale in (wanted, 1.25 * wanted, 1.5 * wanted)
    ]
    return next((each for each in sizes if 0.9 <= each[1] / each[0] * size[0] / size[1] <= 1 / 0.9), sizes[0])
