"""Decides, once for a whole set of masks, which values are classes, objects or no label."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ..._support import messages
from ..._support.errors import InputError
from ...images.decode import Original
from ...images.windows import NOT_MARKED
from .evidence import Evidence
from .legend import (
    BLACK,
    CLEAR,
    COLOUR,
    NO_CLASS,
    WHITE,
    Legend,
    listed,
    named_background,
    packed,
    parsed,
    spelt,
    unpacked,
)
from .names import Names
from .painted import Painted

FULL = (255, 65535)
# The colours of Pascal VOC, which LabelMe and others give to class numbers, a bit at a time.
_VOC = {
    packed(*(sum((n >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3)) for channel in range(3))): n
    for n in range(256)
}


class Meaning(NamedTuple):
    legend: Legend
    table: dict[int, int]  # A value's class. Those left out are objects if `numbered`, else not labelled.
    numbered: bool = False


def decide(masks: Painted, images: list[Original], names: Names, ignore: str | None) -> Meaning:
    ignored = set() if ignore == "none" else unlabelled(masks, ignore, names)
    values = sorted(masks.counts.keys() - ignored)
    blank, count = blank_of(masks), len(names.classes)
    marks = [value for value in values if value != blank]
    evidence = Evidence(masks, images, blank, marks)
    all_named = bool(count) and (set(values) <= set(names.values or range(count)) or len(values) == count)
    strokes: bool | None = False
    # Masks that have another way to say "not labelled" do not use 0 for it.
    if blank in values and len(marks) > 1 and ignore is None and not ignored and len(marks) < 20:
        strokes = evidence.are_strokes()
        if all_named:
            strokes = None if strokes else False
        elif count and max(marks) == count and strokes is None:
            strokes = True
    if not (all_named or (strokes and max(marks) == count)) and (blank in values or len(marks) >= 20):
        expected = count == 1 or (count == 2 and named_background(names.classes) == 0)
        if (objects := evidence.are_objects(expected)) is None and not strokes:
            raise InputError(
                f"each value of {masks.holder(marks[-1])} is one area, which could be an object or a class. "
                f"If they are objects, pass {_classes_option('background', 'object')}; if they are classes, "
                f"name them all with {messages.option('classes')}, from 0"
            )
        if objects:
            return _as_objects(masks, names, blank, ignored, ignore)
    if strokes is False and ignore is None and blank in values and marks[-1:] == [count] and count > 1:
        # The names start at 1. If the background is among them, 0 is something else.
        strokes = not all_named and named_background(names.classes) is not None and evidence.blank_share > 0.6
        strokes = None if strokes and len(marks) < count else strokes
    if strokes is None:
        raise InputError(
            f"{masks.holder(marks[0])} may be strokes, since {evidence.blank_share:.0%} of the masks' pixels "
            f"are {spelt(blank)}. If those are not labelled, pass {_ignore_option(blank)}; if they are the "
            f"background, pass {messages.option('ignore', 'none')}"
        )
    if strokes:
        ignored, values = {blank}, marks
    legend, table = _as_classes(masks, values, names)
    if len(table) < 2 and any(layer.clear & {0} for layer in masks.layers):
        raise _one_class(masks, values)
    is_sparse = blank in ignored or any(0 in layer.clear for layer in masks.layers)
    sparse = is_sparse and sum(masks.counts[value] for value in table) < 0.4 * masks.counts.total()
    return Meaning(replace(legend, ignored=_spelt_all(ignored, ignore), strokes=sparse), table)


def blank_of(masks: Painted) -> int:
    """What an untouched pixel holds."""
    if masks.in_colour:
        return (
            WHITE if 2 * masks.counts[WHITE] > masks.counts.total() and BLACK not in masks.counts else BLACK
        )
    return 0


def unlabelled(masks: Painted, ignore: str | None, names: Names) -> set[int]:
    """The values that the caller, the names or custom say are not labelled."""
    ignored = {value for value in masks.counts if value < 0}
    if ignore is not None:
        if (value := parsed(ignore)) is None:
            raise InputError(
                f"{messages.option('ignore')} must be a number, a colour such as #9b9b9b or none, "
                f"not {ignore!r}"
            )
        ignored |= (found := equal_to(masks, value)) or {value}
        if value >= COLOUR and not found:
            shown = listed(spelt(masks.colour(each) or each) for each, _ in masks.counts.most_common())
            raise InputError(f"no mask has the colour {ignore} that is to be ignored. They have {shown}")
    for value, name in zip(names.values, names.classes, strict=False):
        ignored |= equal_to(masks, value) if NO_CLASS.fullmatch(name) else set()
    if names.classes and not names.values and NO_CLASS.fullmatch(names.classes[0]):
        ignored |= {0} & masks.counts.keys()
    rest = masks.counts.keys() - ignored
    for full in rest & set(FULL) - set(names.values):
        others = sorted(rest - {full})
        steps = [after - before for before, after in zip([0, *others], others, strict=False) if after]
        if not steps:  # Black and white, unless there are too many names for that.
            is_class = len(names.classes) <= 2
        else:  # A shade among others, or an object's number.
            is_class = (min(steps) >= 16 and others[-1] >= 64) or bool({full - 1, full + 1} & rest)
            is_class = is_class or sum(value > 32 for value in others) >= 20 > len(names.classes)
        if others == [0, 1] and ignore is None and not any({1, full} <= set(each) for each in masks.each):
            raise InputError(
                f"the mask {masks.holder(1)} has 0 and 1, but {masks.holder(full)} has {full} and no 1. "
                f"If {full} is not labelled, pass {_ignore_option(full)}; otherwise save them in one way"
            )
        ignored |= set() if is_class else {full}
    return ignored


def equal_to(masks: Painted, wanted: int) -> set[int]:
    """The masks' values that are this number, or look like this colour."""
    if wanted < COLOUR and not masks.in_colour:
        return {v for v in masks.counts if v == wanted or (masks.blurred and v >= 0 and abs(v - wanted) <= 4)}
    colour = np.array(unpacked(wanted) if wanted >= COLOUR else wanted)
    shown = {value: unpacked(own) if (own := masks.colour(value)) else value for value in masks.counts}
    return {v for v in shown if v >= 0 and np.abs(colour - shown[v]).max() <= 8 * bool(masks.blurred)}


def _as_objects(masks: Painted, names: Names, blank: int, ignored: set[int], ignore: str | None) -> Meaning:
    if len(names.classes) > 2 or blank in ignored:
        raise InputError(
            f"{masks.holder(max(masks.counts))} has one number an object, which makes one class "
            f"on a background that cannot be ignored: pass {_classes_option('background', 'object')}"
        )
    classes = ("background", *(names.classes or ["object"]))[-2:]
    legend = Legend(classes, (), 0, ("0", "1"), _spelt_all(ignored, ignore), numbered=True)
    return Meaning(legend, {blank: 0} | dict.fromkeys(ignored, NOT_MARKED), numbered=True)


def _as_classes(masks: Painted, values: list[int], names: Names) -> tuple[Legend, dict[int, int]]:
    blank = blank_of(masks)
    values = sorted(values, key=lambda value: (value >= 0, value != blank, value))
    is_binary = len(values) == 2 and values[0] in (blank, CLEAR) and values[1] not in range(2, 32)
    if is_binary and len(names.classes) == 1:
        names = Names(("background", *names.classes), names.origin)
    classes, gaps = names.classes, tuple[int, ...]()
    if (table := _by_names(masks, values, names, is_binary) if classes else None) is None:
        if len(values) < 2:
            raise _one_class(masks, values)
        if len(values) > NOT_MARKED:
            raise InputError(
                f"masks such as {masks.holder(values[-1])} have {len(values):,} values or more, and at most "
                f"{NOT_MARKED} can be classes. If each is an object, give each connected area its own number"
            )
        table = {value: number for number, value in enumerate(values)}
        classes = ("background", "foreground") if is_binary else tuple(map(spelt, values))
        if not is_binary and 0 <= values[0] <= values[-1] < NOT_MARKED:
            table, classes = {value: value for value in values}, tuple(map(str, range(values[-1] + 1)))
            gaps = tuple(number for number in range(len(classes)) if number not in table)
    stored = {number: value for value, number in table.items()}
    if (shifts := {value - number for value, number in table.items()}) in (set(), {0}, {1}):
        # Classes that have no pixel yet follow suit.
        stored = {number: number + sum(shifts) for number in range(len(classes)) if number not in gaps}
    colours = [masks.colour(stored.get(number, number)) for number in range(len(classes))]
    own = {colours[number] for number in range(len(classes)) if number not in gaps}
    background = named_background(classes)
    if background is None and blank in table and (is_binary or not names.classes):
        is_plain = values[1] > 1 if is_binary else masks.counts.most_common(1)[0][0] == blank
        background = table[blank] if is_plain else None
    legend = Legend(
        classes,
        tuple(unpacked(colour or BLACK) for colour in colours)
        if len(own - {None}) + len(gaps) == len(classes)
        else (),
        background,
        tuple(spelt(stored[number]) if number in stored else "" for number in range(len(classes))),
        gaps=gaps,
    )
    return legend, table


def _by_names(masks: Painted, values: list[int], names: Names, is_binary: bool) -> dict[int, int] | None:
    """Each value's place among the names. None if a file's names cannot be tied to the colours."""
    count, in_order = len(names.classes), {value: number for number, value in enumerate(values)}
    if names.values:
        table = {each: n for n, value in enumerate(names.values) for each in equal_to(masks, value)}
    elif is_binary and count == 2:
        table = in_order
    elif masks.in_colour:
        table = {value: _VOC.get(value, count) for value in values}
        if max(table.values(), default=0) >= count:
            example = [f"{name}={spelt(value)}" for name, value in zip(names.classes, values, strict=False)]
            problem = f"{names.origin} does not say which name is which of {listed(map(spelt, values))}"
            if names.typed:
                raise InputError(f"{problem}. Give each its colour, as in {_classes_option(*example)}")
            messages.warn(f"{problem}, so those are the names. Write lines such as {example[0]}")
            return None
    elif all(0 <= value < count for value in values):
        table = {value: value for value in values}
    elif 0 < values[0] <= values[-1] == count:
        table = {value: value - 1 for value in values}
    else:
        is_shades = len(values) == count and values[-1] > 2 * count
        table = in_order if is_shades else {value: value for value in range(count)}
    if stray := [value for value in values if value not in table]:
        raise InputError(
            f"the mask {masks.holder(stray[0])} has the value {spelt(stray[0])}, which is none of the "
            f"{count} classes that {names.origin} names. Name every class from 0, the "
            f"background too, or pass {_ignore_option(0 if stray == [count] else stray[0])}"
            " if that is not labelled"
        )
    return {value: table[value] for value in values}


def _one_class(masks: Painted, values: list[int]) -> InputError:
    found = f"only the value {spelt(values[0])}" if values else "nothing"
    rest = f", or pass {messages.option('ignore', 'none')} if the rest is the background"
    return InputError(
        f"{found} is labelled in {listed((layer.raster.name for layer in masks.layers), 3)}. Mark two "
        f"classes or more, the background included{rest if len(masks.counts) > len(values) > 0 else ''}"
    )


def _spelt_all(ignored: Collection[int], ignore: str | None) -> tuple[str, ...]:
    return ("none",) if ignore == "none" else tuple(spelt(value) for value in sorted(ignored) if value >= 0)


def _ignore_option(value: int) -> str:
    quoted = messages.either(f"'{spelt(value)}'", spelt(value))  # A shell takes # for a comment.
    return messages.option("ignore", quoted if value >= COLOUR else value)


def _classes_option(*names: str) -> str:
    return messages.either(f"--classes {','.join(names)}", f"classes={list(names)}")
