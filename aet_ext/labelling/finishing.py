"""Fitting the full model, in a process of its own, which can be stopped and gives its memory back."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from .._support.files import write_atomically
from .folder import LABELS, MASKS, Folder

RUN, EARLIER, _RESULT, _WORK = "run", "earlier", "result.json", ".finishing"
# What the page may fetch, by the name that it asks for.
FILES = {
    "report.html": f"{RUN}/report.html",
    "predictions.csv": "predictions.csv",
    "areas.csv": "predictions/areas.csv",
}
_MADE = (RUN, "predictions.csv", "predictions", _RESULT)


class Finishing:
    """`options` are more keywords for `train`."""

    def __init__(self, folder: Folder, data: Path, pretrained: bool | None, device: torch.device) -> None:
        self.folder, self.data = folder, os.path.abspath(data)
        self.options: dict[str, Any] = {"pretrained": pretrained, "device": str(device)}
        self.version, self.is_running = 0, False
        self._process: subprocess.Popen[str] | None = None
        self._watcher: threading.Thread | None = None
        self._progress: dict[str, Any] | None = None
        self._failure, self._is_stopped, self._saves = "", False, -1
        self._result = None
        with suppress(OSError, ValueError):  # The page then offers to finish again.
            self._result = json.loads((folder.path / _RESULT).read_bytes())

    def state(self, saves: int) -> dict[str, Any]:
        return {
            "progress": self._progress if self.is_running else None,
            "failure": self._failure,
            "result": self._result,
            "fresh": saves == self._saves,
        }

    def start(self, may_learn: threading.Event, saves: int) -> None:
        """Learning waits meanwhile, so that the fit has every core."""
        if self.is_running:
            return
        path, record = self.folder.path, self.folder.record
        shutil.rmtree(path / _WORK, ignore_errors=True)
        given = {"masks": str(path / MASKS)} if record.paint else {"labels": str(path / LABELS)}
        options = self.options | given | {"no_labels": record.no_labels}
        order = {"data": self.data, "out": str(path / _WORK), "options": options}
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.full_fit", json.dumps(order)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            # It imports what this process does, and nothing from the working folder.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        self._progress = {"stage": 0, "text": "", "done": 0, "total": 0}
        self.is_running, self._is_stopped, self._failure = True, False, ""
        may_learn.clear()
        self.version += 1
        self._watcher = threading.Thread(target=self._watch, args=(process, may_learn, saves), daemon=True)
        self._watcher.start()

    def stop(self) -> None:
        if self._process and self._watcher:
            self._is_stopped = True
            self._process.kill()
            self._watcher.join()

    def _watch(self, process: "subprocess.Popen[str]", may_learn: threading.Event, saves: int) -> None:
        said: dict[str, Any] = {}
        try:
            with process:
                for line in process.stdout or ():
                    said |= json.loads(line)
                    self._progress = said.get("progress", self._progress)
                    self.version += 1
            if "result" in said:
                self._keep(said["result"])
                self._saves = saves
            elif not self._is_stopped:
                self._failure = said.get("failure", "It ended early. The terminal may say why.")
        except OSError as error:
            self._failure = str(error)
        finally:
            shutil.rmtree(self.folder.path / _WORK, ignore_errors=True)
            self.is_running = False
            may_learn.set()
            self.version += 1

    def _keep(self, result: dict[str, Any]) -> None:
        """The last results make way only for whole new ones, and are kept."""
        path = self.folder.path
        if old := [name for name in _MADE if (path / name).exists()]:
            place = next(each for n in itertools.count(1) if not (each := path / EARLIER / str(n)).exists())
            place.mkdir(parents=True)
            self._result = None
            for name in reversed(old):
                (path / name).rename(place / name)
        for name in _MADE:
            if (path / _WORK / name).exists():
                (path / _WORK / name).rename(path / name)
        result["files"] = [name for name, file in FILES.items() if (path / file).exists()]
        write_atomically(path / _RESULT, json.dumps(result).encode())
        self._result = result
