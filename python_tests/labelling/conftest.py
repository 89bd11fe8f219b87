import itertools
from contextlib import contextmanager
from urllib.error import HTTPError

import numpy as np
import pytest
import torch
from PIL import Image

from aet_ext.inputs.inputs import Given
from aet_ext.labelling.start import serving
from benchmarks.labelling.driver import Client
from python_tests.segment.scenery import folders
from python_tests.support import picture

_ids = itertools.count()


class User(Client):
    """Sends what the page sends."""

    def __init__(self, link, desk=None):
        super().__init__(link)
        self.desk = desk

    def change(self, kind, **fields):
        self.fetch("change", change := {"id": str(next(_ids)), "kind": kind, **fields})
        return change["id"]

    def refused(self, kind, status=400, **fields):
        with pytest.raises(HTTPError) as caught:
            self.change(kind, **fields)
        assert caught.value.code == status
        return caught.value.read().decode()

    def cards(self, view, count=20, **fields):
        return self.ask("ask/cards", {"view": view, "count": count, **fields})["cards"]

    def amounts(self):
        return {each["name"]: each["amount"] for each in self.ask("state")["classes"]}

    def settled(self):
        return self.until(lambda state: state["idle"], 120)


@pytest.fixture
def serve(tmp_path):
    """In this process, with no download. Unless it is to `learn`, its workers wait."""

    @contextmanager
    def start(data, *, learn=False, paint=False, pretrained=False, port=None, **given):
        with pytest.MonkeyPatch.context() as patch:
            if not learn:
                patch.setattr("aet_ext.tasks.classify.growing.Growing._step", lambda _: False)
                patch.setattr("aet_ext.tasks.segment.live.LiveSegmenter._step", lambda _: False)
            given = Given(data, skip_bad=True, **given)
            with serving(given, tmp_path / "out", paint, pretrained, port, torch.device("cpu")) as served:
                yield User(served.link, served.desk)

    return start


@pytest.fixture
def photos(tmp_path):
    """An image's number modulo 3 is its class."""
    (folder := tmp_path / "photos").mkdir()
    rng = np.random.default_rng(0)
    for number in range(90):
        Image.fromarray(picture(number, rng)).save(folder / f"{number:02}.png")
    return folder


@pytest.fixture
def scenes(tmp_path):
    """Their true masks lie beside them, in `masks`."""
    return folders(tmp_path / "scenes", count=4, painted=4)[0]
