"""As `pin.py`, for runs of masks, and with the same argument."""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np

import aet_ext

RUNS = ("quick", "stopped")


def answers(folder, name, scratch):
    """What a stored run gives, before and after it has been resumed."""
    run = aet_ext.Run(shutil.copytree(folder / name, scratch / name))
    found = run.predict(folder / "images", details=True)
    pinned = {"masks": np.stack(found.masks), "confidence": np.stack(found.confidence)}
    pinned["estimate"] = np.array(run.evaluate()["mean_iou"])
    aet_ext.resume(run, folder / "images", masks=folder / "masks")
    return pinned | {"losses": np.array([row["loss"] for row in run.metrics])}


def main(folder):
    from aet_ext.training.trainer import Trainer
    from python_tests.segment.scenery import folders, tiny_transformer, train

    folders(folder, 3, 2, size=(48, 64))
    os.chdir(folder)
    take = Trainer._step

    def step(self, number, batch):
        if number == 4:
            signal.raise_signal(signal.SIGTERM)
        return take(self, number, batch)

    with mock.patch.object(Path, "absolute", lambda path: path):
        train("images", "masks", "quick", frozen=True, settings=tiny_transformer(Path()))
        with mock.patch.object(Trainer, "_step", step), suppress(KeyboardInterrupt):
            train("images", "masks", "stopped", steps=8, settings={"segment.width": 2})
    for path in [Path("vit.pt"), *Path().glob("*/.lock")]:
        path.unlink()
    for name in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            np.savez_compressed(f"{name}.npz", **answers(Path(), name, Path(scratch)))


if __name__ == "__main__":
    main(Path(sys.argv[1], "masks"))
