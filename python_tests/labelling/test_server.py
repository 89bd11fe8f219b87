"""Who may reach the server, and what survives its death."""

import http.client
import io
import os
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from aet_ext.inputs.inputs import Given
from benchmarks.labelling.driver import Command


def status(link, path, method="GET", body=None, **headers):
    """The path goes out as it is written."""
    connection = http.client.HTTPConnection(urlsplit(link).netloc)
    connection.request(method, path, body, headers)
    try:
        return connection.getresponse().status
    finally:
        connection.close()


def test_it_wants_its_token_its_host_and_its_origin(serve, photos):
    with serve(photos) as user:
        link, home = user.link, urlsplit(user.link).path
        add = {"method": "POST", "body": '{"id": "1", "kind": "add", "name": "a"}'}
        assert urlsplit(link).hostname == "127.0.0.1"
        assert status(link, home) == status(link, home, Host="localhost:9") == 200
        for path in ("/", "/state", "/main.js", home[:-2] + "/", "/%C3%A9/state"):
            assert status(link, path) == 403
        assert status(link, home, Host="localhost.example.invalid") == 403
        for origin in ("http://example.invalid", "null", "http://127.0.0.1:1"):
            assert status(link, home + "change", Origin=origin, **add) == 403
        assert user.amounts() == {}
        assert status(link, home + "change", Origin=f"http://{urlsplit(link).netloc}", **add) == 200
        assert user.amounts() == {"a": 0}


def test_it_serves_only_the_listed_images(serve, photos):
    with serve(photos) as user:
        link, home = user.link, urlsplit(user.link).path
        shown = Image.open(io.BytesIO(user.fetch("show/picture?row=7&side=64")))
        assert np.array_equal(shown, Image.open(photos / "07.png"))
        for query in ("row=90&side=64", "row=-1&side=64", "row=07.png&side=64", "row=0&side=99999"):
            assert status(link, f"{home}show/picture?{query}") == 400
        for path in ("../server.py", "..%2Fserver.py", "result/labelling.json", "result/..%2Flabelling.json"):
            assert status(link, home + path) == 404
        for body in ("", "[]", '{"id": "1", "kind": "stroke"}', '{"id": "1", "kind": "label", "labels": 3}'):
            assert status(link, home + "change", "POST", body) == 400


@pytest.mark.slow
@pytest.mark.parametrize("paint", [False, True], ids=["labels", "strokes"])
def test_kill_9_loses_nothing_that_was_saved(photos, tmp_path, paint):
    """Each change sets one image, or one pixel, and at most the one under way may be in doubt."""
    rng, out, known, sent = np.random.default_rng(0), tmp_path / "out", {}, 0

    def on_disk():
        if not paint:
            train = Given(photos, out / "labels.csv").find().train
            return dict(enumerate(train.annotations.names()))
        names = dict(enumerate((out / "masks/classes.txt").read_text().split()))
        return dict(enumerate(map(names.get, np.array(Image.open(out / "masks/00.png")).ravel().tolist())))

    for _ in range(int(os.environ.get("AET_KILLS", "1"))):
        with Command(photos, out, "--no-pretrained", "--classes", "a,b,c", *["--paint"] * paint) as server:
            killer, end = threading.Timer(rng.uniform(0, 0.5), server.process.kill), time.monotonic() + 60
            with suppress(OSError, http.client.HTTPException):
                while time.monotonic() < end:
                    place, label, sent = int(rng.integers(90)), str(rng.choice(list("abc"))), sent + 1
                    change = {"kind": "label", "labels": {f"{place:02}.png": label}}
                    if paint:
                        change = {"kind": "stroke", "image": "00.png", "label": label, "radius": 0.5}
                        change["points"] = [[place % 16, place // 16]]
                    server.fetch("change", change | {"id": str(sent)})
                    known[place] = label
                    if killer.ident is None:
                        killer.start()
            assert server.process.wait(10) == -9
        found = {at: each for at, each in on_disk().items() if each}
        assert found in (known, known | {place: label})
        known = found
