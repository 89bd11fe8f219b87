"""Gives later masks the classes of a stored run: by name, by colour, or by value."""

from ...images.decode import Original
from ...images.windows import NOT_MARKED
from .evidence import Evidence
from .legend import COLOUR, Legend, packed, parsed, spelt
from .meaning import FULL, Meaning, blank_of, decide, equal_to, unlabelled
from .names import Names
from .painted import Painted


def match(
    masks: Painted, images: list[Original], names: Names, ignore: str | None, legend: Legend
) -> Meaning:
    numbers = [legend.find(name) for name in names.classes]
    same_names = numbers == list(range(len(legend.classes)))
    has_news = bool(names.values) or (not same_names and numbers != list(range(1, len(legend.classes))))
    if has_news and set(numbers) - {None, legend.background} and (names.values or not masks.in_colour):
        return _by_name(masks, decide(masks, images, names, ignore), legend)

    blank, present = blank_of(masks), set(masks.counts)
    stated = set() if ignore in (None, "none") else unlabelled(masks, ignore, Names(legend.classes))
    by_value = {value: n for n, text in enumerate(legend.values) for value in _found(masks, text)}
    absent = stated | {value for value in present - by_value.keys() if value < 0}
    learned = {value for text in legend.ignored for value in _found(masks, text) if ignore != "none"}
    by_colour = {
        value: number
        for number in (legend.used if legend.colours else ())
        for value in _found(masks, spelt(packed(*legend.colours[number])))
    }
    by_number = {number: number for number in range(len(legend.classes))}
    # Each is a table, and the values that then have no label. The first that covers the masks holds.
    readings: list[tuple[dict[int, int], set[int]]] = []
    if same_names and all(NOT_MARKED in each.clear for each in masks.layers):  # As we write them.
        readings.append((by_number, {NOT_MARKED}))
    if masks.colours:
        readings.append((by_colour, learned - by_colour.keys()))
        if same_names and (1 in present or NOT_MARKED not in by_value):
            readings.append((by_number, {NOT_MARKED}))
    evidence = Evidence(masks, images, blank, present - absent - {blank, *FULL})
    is_short = blank in present - stated and max(by_value.values(), default=0) < legend.used[-1]
    if legend.strokes and is_short and not masks.in_colour and (ignore or evidence.are_strokes() is False):
        # Strokes count from 1, but whole masks of the same classes count from 0.
        readings.append((dict(enumerate(legend.used)), set(FULL) if len(present) > 2 else set()))
    elif not masks.in_colour:
        readings.append((by_value, learned))
    two = sorted(legend.used, key=lambda number: number != legend.background)
    if len(two) == 2 and (legend.background is not None or two == [0, 1]):
        others = [value for value in present - absent - learned - {blank} if value in (1, *FULL)]
        if masks.in_colour and not legend.colours:
            others = list(present - absent - {blank})
        readings.append(({blank: two[0]} | dict.fromkeys(sorted(others)[:1], two[1]), set()))
    if not (legend.strokes and is_short):
        readings.append((by_value, learned | set(FULL) - by_value.keys()))
    if not any((parsed(text) or COLOUR) < COLOUR for text in legend.values) or same_names:
        is_shifted = legend.values[:1] == ("1",)
        readings.append(({} if is_shifted or (legend.values and not same_names) else by_number, set(FULL)))

    for table, ignored in readings:
        if present <= table.keys() | ignored | absent:
            table = {value: table[value] for value in present - ignored - absent}
            if not (legend.numbered and set(FULL) & ignored & present and evidence.most >= 20):
                return Meaning(legend, table)
    if legend.background == 0 and len(legend.classes) == 2 and evidence.are_objects(legend.numbered):
        ignored = absent | (unlabelled(masks, None, Names()) if ignore is None else set())
        return Meaning(legend, {blank: 0} | dict.fromkeys(ignored, NOT_MARKED), numbered=True)
    stray = max(present - absent - learned - by_value.keys() - by_colour.keys() or present)
    raise legend.unknown(f"the mask {masks.holder(stray)}", f"the value {spelt(stray)}")


def _found(masks: Painted, text: str) -> set[int]:
    if (value := parsed(text)) is None:
        return set()
    # A palette's last colour is often just padding.
    padding = {NOT_MARKED} if value >= COLOUR and masks.colours else set()
    return (equal_to(masks, value) | {value} & masks.counts.keys()) - padding


def _by_name(masks: Painted, own: Meaning, legend: Legend) -> Meaning:
    table = {}
    for value, number in own.table.items():
        name = "" if number == NOT_MARKED else own.legend.classes[number]
        if (found := legend.find(name) if name else NOT_MARKED) is None:
            raise legend.unknown(f"the mask {masks.holder(value)}", f"the class {name!r}")
        table[value] = found
    if own.numbered and legend.find(own.legend.classes[1]) != 1:
        raise legend.unknown(f"the mask {masks.holder(max(masks.counts))}", "one number an object")
    return Meaning(legend, table, own.numbered)
