"""How long the user waits, with nothing cached and while the features are still being computed."""

import re
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .driver import SHOWN, Command, cards, drag, saved, until_shown

_ROUNDS = 6
# From the key to the frame after the one in which another screen's pictures are all there.
_TIME_A_KEY = f"""() => {{
  const first = () => document.querySelector(".card").dataset.name, before = first();
  window.waited = new Promise((resolve) => addEventListener("keydown", async (event) => {{
    do await new Promise(requestAnimationFrame); while (first() === before || !({SHOWN})());
    setTimeout(() => resolve((performance.now() - event.timeStamp) / 1000));
  }}, {{once: true, capture: true}}));
}}"""


def tiny_images(folder: Path, count: int) -> Path:
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        pixels = random.integers(0, 128, (16, 16, 3), np.uint8)
        pixels[:, :, number % 3] += 100
        (folder / f"{number}.ppm").write_bytes(b"P6 16 16 255\n" + pixels.tobytes())
    return folder


def labelling(browser: Any, data: Path, out: Path, *flags: str, whole: bool = False) -> dict[str, Any]:
    """With `whole`, the keys are timed once every image has its features."""
    page, start = browser.new_page(viewport={"width": 1280, "height": 720}), time.monotonic()
    with Command(data, out, "--no-labels", "--classes", "a,b,c", *flags) as server:
        page.goto(server.link)
        until_shown(page)
        found: dict[str, Any] = {"command to page": time.monotonic() - start}
        for number in range(len(cards(page))):
            page.keyboard.press(str(1 + number % 3))
        saved(page)
        server.until(lambda state: state["current"] and state["score"])
        found["command to first guesses"] = time.monotonic() - start
        if whole:
            server.until(lambda state: state["idle"], 3600)
        keys, fits = [], []
        for _ in range(_ROUNDS):
            before, start = server.ask("state")["saves"], time.monotonic()
            page.keyboard.press("2" if cards(page)[0][1] == "a" else "1")
            state = server.until(lambda state: state["saves"] > before and state["current"])  # noqa: B023
            until_shown(page, f"() => document.querySelector('#grid').dataset.fits >= {state['fits']}")
            fits.append(time.monotonic() - start)
            page.evaluate(_TIME_A_KEY)
            page.wait_for_timeout(300)
            page.keyboard.press("Enter")
            keys.append(page.evaluate("window.waited"))
            saved(page)
        state, status = server.ask("state"), Path(f"/proc/{server.process.pid}/status")
        found |= {"key to next view": _spread(keys), "label to new suggestions": _spread(fits)}
        is_growing = state["busy"] and state["busy"]["total"] == state["images"]
        found |= {
            "images": state["images"],
            "with features": "all" if whole else is_growing and state["busy"]["done"],
        }
        if peak := status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text()):
            found["peak GB"] = int(peak[1]) * 1024 / 1e9
    page.close()
    return found


def painting(browser: Any, folder: Path) -> dict[str, Any]:
    (data := folder / "scene").mkdir()
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    Image.fromarray(noise).resize((512, 512), Image.Resampling.BICUBIC).save(data / "scene.png")
    page, times = browser.new_page(viewport={"width": 1280, "height": 720}), []
    with Command(data, folder / "painted", "--paint", "--classes", "a,b,c") as server:
        page.goto(server.link)
        page.wait_for_selector("#canvas[data-image]")
        for number in range(2 + 2 * _ROUNDS):
            if number == 2:
                server.until(lambda state: state["answered"] and state["idle"])
            before = server.ask("state")["saves"]
            page.keyboard.press(str(1 + number % 3))
            drag(page, [(40, 30 + 33 * number), (250, 40 + 33 * number), (470, 30 + 33 * number)], (512, 512))
            start = time.monotonic()
            if number >= 2:
                state = server.until(lambda state: state["saves"] > before and state["current"])  # noqa: B023
                until_shown(
                    page, f"() => document.querySelector('#canvas').dataset.guess === 'v={state['answered']}'"
                )
                times.append(time.monotonic() - start)
            saved(page)
    page.close()
    return {"stroke to new overlay": _spread(times)}


def _spread(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.3f}, worst {max(seconds):.3f}"
