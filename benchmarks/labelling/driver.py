"""`aet label` as a process, and its page in Chromium."""

import json
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE = [
    f"--disable-{each}" for each in ("gpu", "quic", "background-networking", "component-update", "sync")
]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
SHOWN = """() => {
  const pictures = [...document.querySelectorAll("#grid img")];
  return pictures.length > 0 && pictures.every((each) => each.complete && each.naturalWidth);
}"""


class Client:
    def __init__(self, link: str) -> None:
        self.link = link

    def fetch(self, path: str, body: object = None, **headers: str) -> bytes:
        content = None if body is None else json.dumps(body).encode()
        with _DIRECT.open(
            urllib.request.Request(self.link + path, content, headers), timeout=120
        ) as response:
            return response.read()

    def ask(self, path: str, body: object = None) -> Any:
        return json.loads(self.fetch(path, body))

    def until(self, holds: Callable[[dict[str, Any]], object], seconds: float = 600) -> dict[str, Any]:
        state, end = self.ask("state"), time.monotonic() + seconds
        while not holds(state):
            if time.monotonic() > end:
                raise TimeoutError(state)
            state = self.ask(f"state?seen={state['version']}")
        return state

    def finished(self) -> dict[str, Any]:
        found = self.until(lambda state: state["finishing"]["fresh"] or state["finishing"]["failure"], 3600)
        if failure := found["finishing"]["failure"]:
            raise RuntimeError(failure)
        return found["finishing"]["result"]


class Command(Client):
    def __init__(self, data: Path, out: Path, *flags: str) -> None:
        line = [
            sys.executable,
            "-m",
            "aet_ext",
            "label",
            str(data),
            "--out",
            str(out),
            "--no-browser",
            *flags,
        ]
        self.process = subprocess.Popen(line, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout is not None
        super().__init__(self.process.stdout.readline().strip())
        if not self.link:
            raise RuntimeError(f"aet label ended with {self.process.wait()}")

    def __enter__(self) -> "Command":
        return self

    def __exit__(self, *_: object) -> None:
        with self.process:
            self.process.terminate()


@contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*_OFFLINE, "--no-first-run"])
        try:
            yield browser
        finally:
            browser.close()


def saved(page: Any) -> None:
    page.wait_for_selector("#saved:text-is('✓ Saved')")


def until_shown(page: Any, condition: str = SHOWN, seconds: float = 60) -> None:
    """Playwright's own way to wait evaluates text as code, which the page forbids."""
    page.evaluate(
        f"""async () => {{
          for (const end = Date.now() + {1000 * seconds}; !({condition})(); ) {{
            if (Date.now() > end) throw new Error("it never came to pass");
            await new Promise(requestAnimationFrame);
          }}
        }}"""
    )


def cards(page: Any) -> list[tuple[str, str | None]]:
    """Each one's image, and the class under it."""
    script = (
        "(all) => all.map((each) => [each.dataset.name, each.querySelector('.swatch + .name')?.textContent])"
    )
    return [tuple(each) for each in page.eval_on_selector_all(".card", script)]


def drag(page: Any, points: list[tuple[float, float]], size: tuple[int, int]) -> None:
    """Through those `(x, y)` of an image of that size, which is shown whole."""
    box = page.locator("#canvas").bounding_box()
    zoom = min(box["height"] / size[0], box["width"] / size[1])
    for number, (x, y) in enumerate(points):
        across, down = (x + 0.5 - size[1] / 2) * zoom, (y + 0.5 - size[0] / 2) * zoom
        page.mouse.move(box["x"] + box["width"] / 2 + across, box["y"] + box["height"] / 2 + down)
        if not number:
            page.mouse.down()
    page.mouse.up()
