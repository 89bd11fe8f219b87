"""The two promises: released programs keep working, and stored runs keep their answers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from aet_ext.runs.record import FORMAT_VERSION
from python_tests.compatibility import pin, pin_masks

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
each_release = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
# Format 1's manual called these constructors private.
PRIVATE_THEN = {"format-1": {"aet_ext.models.Model", "aet_ext.models.Classifier"}}


def pinned(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_every_format_has_stored_runs():
    assert {folder.name for folder in FOLDERS} == {f"format-{n}" for n in range(1, FORMAT_VERSION + 1)}


@each_release
def test_every_call_in_a_released_manual_still_binds(folder):
    today = pin.signatures()
    for name, released in pinned(folder, "surface")["signatures"].items():
        if name not in PRIVATE_THEN.get(folder.name, ()):
            # A required parameter may have become optional.
            released = [f"{each}=" if f"{each}=" in today[name] else each for each in released]
            positional = [each for each in released if each.startswith("POSITIONAL")]
            assert today[name][: len(positional)] == positional, name
            assert set(released) <= set(today[name]), name
            assert all("=" in each for each in set(today[name]) - set(released)), name


@each_release
def test_every_released_flag_and_preset_is_still_there(folder):
    surface, today = pinned(folder, "surface"), pin.flags()
    for name, released in surface["flags"].items():
        assert today[name]["takes_value"] == released["takes_value"], name
    commands = {name.split()[0] for name in surface["flags"]}
    for name, flag in today.items():
        if flag["required"] and name.split()[0] in commands:
            assert surface["flags"][name]["required"], name
    assert set(surface["presets"]) <= set(pin.presets())


@pytest.mark.slow
@each_release
def test_every_released_json_key_is_still_printed(folder, tmp_path):
    today = pin.json_keys(folder, tmp_path)
    for command, keys in pinned(folder, "surface")["json_keys"].items():
        assert set(keys) <= set(today[command]), command


@pytest.mark.parametrize(
    ("version", "name"), [(each.name, name) for each in FOLDERS for name in pin.runs_of(each)]
)
def test_a_stored_run_answers_and_resumes_as_it_did(version, name, tmp_path):
    folder = Path(__file__).with_name(version)
    expected = pinned(folder, "answers")[name]
    found = pin.answers(folder / "runs" / name, folder / pin.runs_of(folder)[name].split()[0], tmp_path)
    assert found["paths"] == expected["paths"]
    assert found["metrics"]["steps"] == expected["metrics"]["steps"] == [*range(1, pin.STEPS + 1)]
    assert set(expected["metrics"]["keys"]) <= set(found["metrics"]["keys"])
    for key, value in expected["evaluate"].items():
        if key == "settings":
            assert value.items() <= found["evaluate"][key].items()
        elif key == "calibration_error":
            assert found["evaluate"][key] == pytest.approx(value, abs=2e-3)
        elif key != "reliability":
            assert found["evaluate"][key] == value, key
    # Another processor rounds in another way, which fitting and further steps enlarge.
    for key, tolerance in {"model": 1e-5, "features": 1e-4, "confidence": 2e-3, "resumed": 2e-3}.items():
        torch.testing.assert_close(
            torch.tensor(found[key]), torch.tensor(expected[key]), atol=tolerance, rtol=0, msg=key
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", pin_masks.RUNS)
@pytest.mark.parametrize("folder", FOLDERS[2:], ids=lambda folder: folder.name)
def test_a_stored_run_of_masks_keeps_its_answers_and_resumes(folder, name, tmp_path):
    today, then = (
        pin_masks.answers(folder / "masks", name, tmp_path),
        np.load(folder / "masks" / f"{name}.npz"),
    )
    assert (today["masks"] == then["masks"]).mean() > 0.999
    assert abs(today["confidence"].astype(int) - then["confidence"]).max() <= 1
    assert today["estimate"] == pytest.approx(then["estimate"])
    assert today["losses"] == pytest.approx(then["losses"], rel=1e-2)
