"""`label`: from a folder of images to a page that is served until it is stopped."""

import os
import secrets
import sys
import tempfile
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch
import uvicorn

from .._support import messages
from .._support.devices import working_on
from .._support.errors import InputError
from .._support.files import as_path
from .._support.messages import option
from ..api.keywords import AnyLabels, Column, Device, PathLike, as_names
from ..export.output import unwinding_on_signals
from ..inputs.inputs import Given
from ..inputs.tables.parse import Columns
from .classes import ClassDesk
from .desk import Desk
from .folder import Folder
from .painting import PaintDesk
from .server import LOOPBACK, application, listen

_REDIRECT = '<!doctype html><title>aet label</title><meta http-equiv="refresh" content="0; url={}">'


class Served(NamedTuple):
    link: str
    desk: Desk
    thread: threading.Thread


def label(
    data: PathLike,
    out: PathLike,
    *,
    paint: bool = False,
    classes: Sequence[str] = (),
    labels: AnyLabels = None,
    masks: PathLike | None = None,
    ignore: int | str | None = None,
    path_column: Column = None,
    label_column: Column = None,
    group_column: Column = None,
    split_column: Column = None,
    no_labels: bool = False,
    pretrained: bool | None = None,
    port: int | None = None,
    no_browser: bool = False,
    device: Device = None,
) -> Path:
    """Serves a page on which to label images or paint masks, while a model learns from them.

    It prints the page's link, and returns `out` once Ctrl-C stops it. Each change is saved as it is made.

    Args:
        data: A folder of images. It is never changed.
        out: Gets `labels.csv` or `masks/`, and in the end `run/` and predictions. Name it again to go on.
        paint: Paint pixels, in place of giving each image one class.
        classes: Classes to start with. With `masks`, the names of their classes, from 0.
        labels: Labels to start from, as for `train`. They are copied, and those made in the page come first.
        masks: Masks to start from, likewise. They imply `paint`.
        ignore: As for `train`.
        path_column: As for `train`.
        label_column: As for `train`.
        group_column: As for `train`.
        split_column: As for `train`.
        no_labels: Do not take folder names as classes.
        pretrained: False downloads nothing, and is less accurate.
        port: Where to listen, on this machine only. By default, any port that is free.
        no_browser: Only print the link.
        device: As for `train`.

    Raises:
        InputError: If the images, the annotations or an option cannot be used.

    Example:
        >>> aet_ext.label("photos", "labelled", classes=["cat", "dog"])  # doctest: +SKIP
    """
    columns, names = Columns.of(path_column, label_column, group_column, split_column), as_names(classes)
    given = Given(
        as_path(data, "data"), labels, columns, True, no_labels, masks=masks, classes=names, ignore=ignore
    )
    folder = as_path(out, "out")
    with (
        working_on(device) as chosen,
        serving(given, folder, paint or masks is not None, pretrained, port, chosen) as served,
        suppress(KeyboardInterrupt),
        unwinding_on_signals("every change is saved"),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as private,
    ):
        print(served.link, flush=True)
        messages.note(f"open that link. Each change is saved in {folder}, and Ctrl-C stops the page")
        if not no_browser and _has_a_screen():
            # Other users can read a browser's command line, so the secret goes by a file that they cannot.
            (door := Path(private, "open.html")).write_text(_REDIRECT.format(served.link), encoding="utf-8")
            threading.Thread(target=webbrowser.open, args=(door.as_uri(),), daemon=True).start()
        while served.thread.is_alive():
            time.sleep(0.2)
    return folder


@contextmanager
def serving(
    given: Given, out: Path, paint: bool, pretrained: bool | None, port: int | None, device: torch.device
) -> Iterator[Served]:
    folder, token = Folder(out, paint), secrets.token_urlsafe(24)
    if given.ignore is not None and given.masks is None:
        raise InputError(f"{option('ignore')} needs {option('masks', ...)}")
    data = folder.check_images(given.images)
    with listen(port, folder.record.port) as listener:
        desk = (PaintDesk if folder.record.paint else ClassDesk)(folder, given, pretrained, device)
        app = application(desk, token, lambda: server.should_exit)
        settings = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
        server: uvicorn.Server = uvicorn.Server(settings)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        with folder.held():
            desk.open(() if given.masks is not None else given.classes)
            folder.remember(port=listener.getsockname()[1], data=data)
            with desk.live:
                thread.start()
                try:
                    yield Served(f"http://{LOOPBACK}:{folder.record.port}/{token}/", desk, thread)
                finally:
                    server.should_exit = True
                    thread.join()
                    desk.finishing.stop()


def _has_a_screen() -> bool:
    """Without one, a browser of plain text would take over the terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys())
