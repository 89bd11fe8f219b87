"""What Windows and macOS lack or forbid, as far as another system can show it."""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath, PureWindowsPath

import numpy as np
import pytest
import torch

from aet_ext import InputError
from aet_ext._support.devices import is_out_of_memory, working_on
from aet_ext._support.files import below, common_folder
from aet_ext.cli import main
from aet_ext.images.store import cache_folder
from aet_ext.tasks.classify.sorting import safe_name
from python_tests.support import class_folder, train


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("label", ["con", "NUL", "Aux.old", "com1", "lpt²", "prn .x", "CONIN$"])
def test_a_class_never_gets_the_name_of_a_device(label):
    assert PureWindowsPath(label).is_reserved()
    assert not PureWindowsPath(safe_name(label)).is_reserved()


def test_names_that_only_begin_so_are_kept():
    names = ["control", "auxin", "com", "com10", "null", "bacon"]
    assert list(map(safe_name, names)) == names


def test_threads_read_the_cache_where_there_is_no_preadv(monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (50, 300), np.uint8)
    with cache_folder.locked(slot := "0" * 16):
        entry = cache_folder.write_entry(slot, "x", 300, [(np.zeros(50, cache_folder.RECORD), pixels)])
    places = random.integers(0, 50, (40, 60))
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(entry.read, places)), pixels[places])


def test_files_are_named_from_the_folder_that_holds_them_all(tmp_path):
    common = common_folder([tmp_path / "a" / "x", tmp_path / "a" / "y"])
    assert below(tmp_path / "a/y/1.png", common) == PurePath("y/1.png")


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has drives")
def test_files_on_two_drives_are_named_by_drive():
    common = common_folder([Path("C:/a"), Path("D:/a")])
    assert below("D:/a/1.png", common) == PurePath("D/a/1.png")


@pytest.mark.slow
def test_a_pipe_in_an_old_code_page_takes_any_class(tmp_path, monkeypatch):
    data = class_folder(tmp_path / "data", classes=("细胞", "down"))
    train(data, tmp_path / "run", "--method", "supervised")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["predict", str(tmp_path / "run"), str(data), "--out", str(tmp_path / "found.csv")]) == 0
    assert b"\\u7ec6\\u80de" in pipe.buffer.getvalue()
    assert "细胞" in (tmp_path / "found.csv").read_text(encoding="utf-8")


def test_memory_that_runs_out_is_recognised_on_this_system():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(caught.value)


def test_an_apple_gpu_is_used_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="no Apple GPU"), working_on("mps"):
        pass
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with working_on("mps") as asked, working_on(None) as usual:
        assert asked.type == "mps" != usual.type
