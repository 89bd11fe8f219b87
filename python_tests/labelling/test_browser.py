"""The page itself, in Chromium."""

import errno
import os

import numpy as np
import pytest
from PIL import Image

from aet_ext.inputs.inputs import Given
from benchmarks.labelling.driver import CHROMIUM, cards, chromium, drag, saved, until_shown

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """It must raise no error, and fetch nothing from elsewhere."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda each: each.url.startswith("http://127.0.0.1:") or faults.append(each.url))
    yield context.new_page()
    context.close()
    assert not faults


@pytest.fixture
def table(photos, tmp_path):
    def read():
        train = Given(photos, tmp_path / "out/labels.csv").find().train
        return {
            name: label for name, label in zip(train.names, train.annotations.names(), strict=True) if label
        }

    return read


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    saved(page)


def name_classes(page, *names):
    page.wait_for_selector("#class-name:focus")
    for name in names:
        page.keyboard.type(name + "\n")
    press(page, "Escape")


def test_labelling_by_keyboard_alone(serve, photos, page, table):
    names = ["<b>one</b>", "two", "three"]
    with serve(photos, learn=True) as user:
        page.goto(user.link)
        name_classes(page, *names)
        assert page.locator("#classes .name").all_inner_texts() == names
        until_shown(page)
        first = [name for name, _ in cards(page)]
        press(page, *(str(1 + int(name[:2]) % 3) for name in first))
        assert table() == {name: names[int(name[:2]) % 3] for name in first}

        until_shown(page, f"() => document.querySelector('#grid').dataset.fits >= {user.settled()['fits']}")
        assert "%" in page.inner_text("#score")
        press(page, "Enter")
        until_shown(page)
        shown = cards(page)
        assert [guess for _, guess in shown] == sorted((guess for _, guess in shown), key=names.index)
        assert all(page.locator(".card").nth(at).bounding_box()["y"] < 620 for at in (0, len(shown) - 1))
        assert len(table()) == len(first)

        press(page, "s", "Shift+ArrowRight", "3", " ")
        assert page.inner_text("#large-name") == shown[2][0]
        page.wait_for_timeout(300)
        press(page, "Escape", "Enter")
        corrected = {name: "three" for name, _ in shown[1:3]}
        assert table().items() >= (dict(shown[1:]) | corrected).items() and shown[0][0] not in table()
        press(page, "z")
        assert table().keys() == {*first, *corrected} and cards(page)[0][0] == shown[0][0]


def test_two_tabs_a_rename_a_merge_and_a_bad_image(serve, photos, page, table):
    for path in sorted(photos.iterdir())[6:]:
        path.unlink()
    (photos / "05.png").write_bytes(b"not an image")
    with serve(photos, classes=("a", "b", "c")) as user:
        for tab in (page, other := page.context.new_page()):
            tab.goto(user.link)
            tab.wait_for_selector("#views :text('Unreadable')")
        page.wait_for_selector(".card[data-name='05.png'] :text('Cannot be read')")
        for tab, key, clicked in ((page, "1", "01"), (other, "2", "3")):
            tab.bring_to_front()
            for number in clicked:
                tab.click(f".card[data-name='0{number}.png']")
            press(tab, key)
        other.wait_for_selector(".labelled[data-name='00.png']")
        other.click("[aria-label='Rename or merge a']")
        other.keyboard.type("x\n")
        other.wait_for_selector(".labelled[data-name='00.png'] :text('x')")
        assert table() == {"00.png": "x", "01.png": "x", "03.png": "b"}
        other.click("[aria-label='Rename or merge b']")
        other.select_option("#merge-into", "x")
        other.click("#merge button")
        saved(other)
        assert set(table().values()) == {"x"}


def test_what_cannot_be_saved_is_kept_and_said(serve, photos, page, table, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with serve(photos, classes=("a", "b")) as user:
        page.goto(user.link)
        until_shown(page)
        names = [name for name, _ in cards(page)]
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            page.keyboard.press("1")
            page.wait_for_selector("#trouble:has-text('No space left')")
            page.reload()
            page.wait_for_selector("#saved:text-is('1 not saved')")
        saved(page)
        assert table() == {names[0]: "a"}
        page.reload()
        until_shown(page)
        name = cards(page)[0][0]
    page.keyboard.press("2")
    page.wait_for_selector("#trouble:has-text('does not answer. This browser keeps 1 unsaved change')")
    with serve(photos) as user:
        page.wait_for_selector("#trouble:has-text('started again')")
        page.goto(user.link)
        saved(page)
    assert table() == {names[0]: "a", name: "b"}


def test_painting_erasing_zooming_and_undoing(serve, scenes, page, tmp_path):
    def mask():
        return np.array(Image.open(tmp_path / "out/masks/0.png"))

    def colour_in_the_middle():
        page.evaluate("async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }")
        script = "(it) => [...it.getContext('2d').getImageData(it.width / 2, it.height / 2, 1, 1).data]"
        return page.eval_on_selector("#canvas", script)[:3]

    with serve(scenes, learn=True, paint=True) as user:
        page.goto(user.link)
        name_classes(page, "ground", "thing")
        page.wait_for_selector("#canvas[data-image]")
        plain = colour_in_the_middle()
        drag(page, [(10, 20), (40, 20)], (96, 96))
        page.mouse.wheel(0, -100)
        page.wait_for_selector("#brush-size:text-is('4 px')")
        press(page, "1")
        drag(page, [(70, 10), (70, 80)], (96, 96))
        saved(page)
        assert mask()[20, [7, 10, 40, 43, 70]].tolist() == [255, 1, 1, 255, 0]
        page.wait_for_selector(f"#canvas[data-guess='v={user.settled()['answered']}']")
        assert colour_in_the_middle() != plain
        press(page, "p")
        assert colour_in_the_middle() == plain

        press(page, "e")
        drag(page, [(25, 20)], (96, 96))
        saved(page)
        assert mask()[20, 25] == 255
        press(page, "z")
        assert mask()[20, 25] == 1

        # Zooming keeps the brush on its pixel, and the keyboard paints too.
        press(page, "1", "+", "+", "d", "ArrowDown", "d")
        assert mask()[20, 25] == 0
        (x, y), (skipped_x, skipped_y), (next_x, next_y), *_ = user.ask("ask/spots", {})
        press(page, "k")
        page.wait_for_selector("#check[aria-pressed=true]")
        press(page, "2", "s", "1", "Escape")
        assert mask()[[y, skipped_y, next_y], [x, skipped_x, next_x]].tolist() == [1, 255, 0]
        press(page, "n")
        page.wait_for_selector("#image-name:not(:text-is('0.png'))")
        name = page.inner_text("#image-name")
        page.reload()
        page.wait_for_selector(f"#image-name:text-is('{name}')")
