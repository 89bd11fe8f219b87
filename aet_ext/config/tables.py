"""TOML presets, overrides on top of them, and their checked conversion to typed settings."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .._support.errors import InputError, choose

Table = dict[str, Any]
T = TypeVar("T")

# Options belong to the choice that these keys make, so another choice does not inherit them.
_CHOICE_KEYS = ("name", "method", "kind")
# A length given in one unit replaces an inherited length in any unit.
_LENGTH_KEYS = {"steps", "epochs", "minutes"}
_DEEPEST = 32


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table with fixed keys."""


def preset_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def read_preset(name: str, folder: Path, _children: tuple[Path, ...] = ()) -> Table:
    """The preset `name` in `folder`, or the file `name`, on top of whatever it `extends`."""
    if name.lower().endswith(".toml"):
        path = (_children[-1].parent / name if _children else Path(name)).resolve()
    else:
        path = folder / f"{choose(name, preset_names(folder), 'preset')}.toml"
    if path in _children:
        raise InputError(f"{path} extends itself")
    if len(_children) > _DEEPEST:
        raise InputError(f"{_children[0]} extends a chain of more than {_DEEPEST} files")
    try:
        table = _parse(path.read_text(encoding="utf-8-sig"), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    if "extends" not in table:
        return table
    parent = convert(table.pop("extends"), str, f"{path}: extends")
    return merge(read_preset(parent, folder, (*_children, path)), table)


def _parse(text: str, origin: str) -> Table:
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(origin) from None
    except ValueError as error:
        if isinstance(error, tomllib.TOMLDecodeError):
            raise
        raise InputError(f"{origin}: {error}") from None  # Such as a number of 5,000 digits.
    _check_depth(table, origin)
    return table


def _check_depth(value: Any, origin: str, depth: int = 0) -> None:
    if depth > _DEEPEST:
        raise _too_deep(origin)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_depth(item, origin, depth + 1)


def _too_deep(origin: str) -> InputError:
    return InputError(f"{origin} is nested more than {_DEEPEST} levels deep")


def merge(base: Mapping[str, Any], *layers: Mapping[str, Any]) -> Table:
    """A deep copy of `base` with each of `layers` laid over it."""
    merged: Table = msgspec.to_builtins(base)
    for layer in layers:
        if any(key in layer and merged.get(key, layer[key]) != layer[key] for key in _CHOICE_KEYS):
            merged = {}
        if _LENGTH_KEYS & layer.keys():
            merged = {key: value for key, value in merged.items() if key not in _LENGTH_KEYS}
        if "phases" in layer and "phases" in merged:
            # A schedule's phases mean nothing against another's length.
            merged.pop("length", None)
        for key, value in layer.items():
            below = merged.get(key)
            if isinstance(value, Mapping):
                value = merge(below if isinstance(below, Mapping) else {}, value)
            merged[key] = value
    return merged


def with_options(preset: Mapping[str, Any], *options: Mapping[str, Any]) -> Table:
    """A command line's `options` as one layer, so that a choice drops the preset's options but not theirs."""
    return merge(preset, merge({}, *options))


def parse_override(text: str) -> Table:
    """`training.weight_decay=0` as a table. A value that is not TOML is taken as a string."""
    key, equals, value = text.partition("=")
    for literal in (value, msgspec.json.encode(value).decode()) if equals else ():
        try:
            return _parse(f"{key} = {literal}", f"--set {key[:40]}")
        except tomllib.TOMLDecodeError:
            continue
    raise InputError(f"--set {text}: expected KEY=VALUE, such as training.weight_decay=0.01")


def from_keywords(settings: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None) -> list[Table]:
    """`{"training.batch_size": 8, "labels": {"monitor": 0}}` as layers, one for each key."""
    layers = []
    for table in settings if isinstance(settings, list | tuple) else [settings or {}]:
        if not isinstance(table, Mapping):
            raise InputError(
                f"settings: expected a dict such as {{'training.batch_size': 128}}, got {table!r}"
            )
        for key, value in table.items():
            try:
                layers.append(_with_leaf(_parse(f"{key} = 0", "a key of settings"), plain(value, key)))
            except tomllib.TOMLDecodeError:
                raise InputError(
                    f"settings: expected a key such as training.batch_size, got {key!r}"
                ) from None
    return layers


def present(**values: Any) -> Table:
    """The values that a caller gave, as a table."""
    return {
        key: plain(value, key)
        for key, value in values.items()
        if value is not None and not (isinstance(value, dict) and not value)
    }


def plain(value: Any, where: str) -> Any:
    """NumPy's numbers, which a parameter search hands out, become Python's."""
    _check_depth(value, where)
    try:
        return msgspec.to_builtins(value, enc_hook=lambda number: number.tolist())
    except (AttributeError, TypeError):
        raise InputError(f"{where}: expected numbers, text, lists or dicts, got {value!r}") from None


def leaves(table: Mapping[str, Any]) -> dict[tuple[str, ...], Any]:
    """Each value that is not a table, by the keys that lead to it."""
    return {
        (key, *rest): leaf
        for key, value in table.items()
        for rest, leaf in (leaves(value) if isinstance(value, Mapping) else {(): value}).items()
    }


def same(ours: object, stored: object) -> bool:
    """Tuples come back from a run's JSON as lists."""
    return msgspec.json.encode(ours, order="sorted") == msgspec.json.encode(stored, order="sorted")


def _with_leaf(path: Any, value: Any) -> Any:
    return {key: _with_leaf(rest, value) for key, rest in path.items()} if isinstance(path, dict) else value


def convert(value: Any, annotation: type[T], where: str = "") -> T:
    """`value` as `annotation`, or an error that names the key."""
    _check(value, msgspec.inspect.type_info(annotation), where)
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        if not where and problem.endswith(("required field `training`", "required field `schedule`")):
            problem += '. A preset gives every setting, unless it has a line such as extends = "quick"'
        raise InputError(f"{(where + path.rstrip('`')).lstrip('.') or 'settings'}: {problem}") from None


def _check(value: Any, kind: msgspec.inspect.Type | None, where: str) -> None:
    """What msgspec lets through or reports without a suggestion: NaN, and mistyped keys."""
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{where}: expected a finite number, got {value}")
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check(item, getattr(kind, "item_type", None), f"{where}[{index}]")
    elif isinstance(value, Mapping):
        kind = next((each for each in getattr(kind, "types", ()) if hasattr(each, "fields")), kind)
        fields = {field.name: field.type for field in getattr(kind, "fields", ())}
        for key, item in value.items():
            if fields:
                choose(key, fields, f"key in [{where}]" if where else "key")
            _check(item, fields.get(key, getattr(kind, "value_type", None)), f"{where}.{key}".lstrip("."))
