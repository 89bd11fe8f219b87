"""What `aet train` chooses when it is given nothing but images and labels."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from sklearn.datasets import load_digits

import aet_ext
from aet_ext.config.schema import Symmetry
from aet_ext.features.own import SummaryFeatures
from aet_ext.features.space import whitening
from aet_ext.features.views import views_for
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import demo_path, find_images
from python_tests.support import SMALL, aet, class_folder, hub_file, texture

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dinov2():
    hub_file("vit_small_patch14_dinov2.lvd142m")


def arrows():
    rng, images = np.random.default_rng(0), []
    outline = np.array([(5, 14), (17, 14), (17, 8), (27, 16), (17, 24), (17, 18), (5, 18)])
    for number in range(60):
        image = Image.new("RGB", (32, 32), tuple(rng.integers(0, 90, 3).tolist()))
        ImageDraw.Draw(image).polygon((outline + rng.integers(-3, 4, 2)).ravel().tolist(), fill="white")
        images.append(ImageOps.mirror(image) if number % 2 else image)
    return images, ["right", "left"] * 30


def digits():
    found = load_digits()
    return [
        Image.fromarray(np.uint8(15 * each)).resize((32, 32)) for each in found.images[:400]
    ], found.target[:400]


def clothes():
    listing = find_images(demo_path()).train.subset(torch.arange(400))
    return load_images(listing, ImageFormat(28, 28, 1)).read(torch.arange(400)), listing.labels


def tints():
    grey = [np.asarray(texture(seed).convert("L"))[..., None] for seed in range(60)]
    return [np.uint8(each * np.roll([1, 0.8, 0.8], row % 2)) for row, each in enumerate(grey)], [0, 1] * 30


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (arrows, {"upright": True, "mirror": False}),
        (digits, {"upright": True, "mirror": False}),
        (clothes, {"upright": True, "mirror": True, "color": "free"}),
        (tints, {"upright": False, "mirror": True, "color": "fixed"}),
    ],
)
@pytest.mark.parametrize("route", ["own", "dinov2"])
def test_it_finds_what_keeps_the_label(make, expected, route, tmp_path, request):
    images, labels = make()
    keywords = {"pretrained": False, "steps": 1, "settings": SMALL}
    if route == "dinov2":
        request.getfixturevalue("dinov2")
        images, labels, keywords = images[:120], labels[:120], {"settings": {"pretrained.size": [84, 84]}}
    found = aet_ext.train(images, tmp_path, labels=labels, **keywords).settings["symmetry"]
    assert expected.items() <= found.items()


def test_copies_give_no_up_to_images_that_have_none(tmp_path):
    images = [texture(seed) for seed in range(20) for _ in range(4)]
    run = aet_ext.train(images, tmp_path, pretrained=False, steps=1, settings=SMALL)
    assert run.settings["symmetry"] == {"upright": False, "mirror": True, "color": "mild"}


def test_flags_overrule_it_and_a_child_keeps_them(tmp_path):
    images, labels = arrows()
    keywords = {"pretrained": False, "steps": 1, "settings": SMALL}
    parent = aet_ext.train(images, tmp_path / "a", labels=labels, upright=False, **keywords)
    child = aet_ext.train(images, tmp_path / "b", labels=labels, start_from=parent, frozen=True)
    assert not parent.settings["symmetry"]["upright"] and not child.settings["symmetry"]["upright"]


def test_the_edges_of_a_wide_image_count_and_every_label_is_learned(dinov2, tmp_path):
    images = [Image.new("RGB", (64 + 8 * (row % 5), 32), "grey") for row in range(24)]
    for row, image in enumerate(images):
        image.paste(texture(row).resize((32, 32)), (image.width // 2 - 16, 0))
        image.paste("red" if row % 2 else "blue", (0, 0, 5, 32))
    run = aet_ext.train(images[:16], tmp_path / "run", labels=[0, 1] * 8)
    assert run.predict(images[16:]).labels == ["0", "1"] * 4
    assert len(run._folder.split().labeled) == 16 and not run.metrics
    child = aet_ext.train(images, tmp_path / "child", labels=[0, 1] * 12, start_from=run)
    assert child.settings["pretrained"] == run.settings["pretrained"]


def test_a_small_defect_gets_a_finer_resolution_even_after_a_start_with_no_labels(dinov2, tmp_path):
    rng, images = np.random.default_rng(0), []
    for number in range(16):
        # Fine checks, which are an even grey at half the size.
        pixels, (y, x) = np.full((336, 336), 128, np.uint8), rng.integers(20, 260, 2)
        checks = np.tile(np.uint8([[78, 178], [178, 78]]), (28, 28))
        pixels[y : y + 56, x : x + 56] = checks if number % 2 else 128
        images.append(Image.fromarray(np.uint8(pixels + rng.integers(-20, 20, pixels.shape))))
    parent = aet_ext.train(
        images, tmp_path / "parent", settings={"symmetry": {"upright": False, "mirror": True}}
    )
    run = aet_ext.train(images, tmp_path / "run", labels=[0, 1] * 8, start_from=parent)
    assert run.settings["pretrained"]["size"] == (336, 336) and run.evaluate()["accuracy"] > 0.9


def test_the_resolution_probe_pairs_each_answer_with_its_own_label(dinov2, tmp_path, monkeypatch):
    labels, seen = [0, 0, 0, 0, 1, 1], []
    monkeypatch.setattr("aet_ext.tasks.plan.resolution._recall", lambda _, each: seen.append(each) or 1.0)
    images = [texture(seed).resize((336, 336)) for seed in range(6)]
    aet_ext.train(images, tmp_path, labels=labels, settings={"symmetry": {"upright": True, "mirror": True}})
    assert [each.tolist() for each in seen] == [labels]


def test_asking_for_pretrained_trains_a_network_beside_it(dinov2, tmp_path):
    settings = {"pretrained.size": [42, 42]}
    run = aet_ext.train(arrows()[0][:8], tmp_path, pretrained=True, steps=2, settings=settings)
    assert list(run._open.networks().sources) == ["pretrained", "own"]


def test_a_band_past_the_third_is_not_averaged_away(dinov2, tmp_path):
    images = np.random.default_rng(0).integers(100, 156, (24, 6, 32, 32), dtype=np.uint8)
    images[::2, 4, 8:24, 8:24] += 60
    images[::2, 5, 8:24, 8:24] -= 60
    run = aet_ext.train(torch.from_numpy(images[:16]), tmp_path, labels=[0, 1] * 8)
    assert run.predict(torch.from_numpy(images[16:])).labels == ["0", "1"] * 4


def test_with_no_network_it_says_so_records_it_and_goes_on(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    data = class_folder(tmp_path / "data", 6)
    assert "Going on without them" in aet("train", data, "--steps", 2, "--out", tmp_path / "run").err
    run = aet_ext.Run(tmp_path / "run")
    assert run.settings["pretrained"] is None and len(run.predict(data).labels) == 18
    assert "could not be downloaded" in (run.path / "run.json").read_text()
    aet("train", data, "--pretrained", "--frozen", "--out", tmp_path / "insisted", expect=1)


def test_new_labels_need_no_new_views(tmp_path, monkeypatch):
    images, labels = clothes()
    parent = aet_ext.train(images, tmp_path / "parent", pretrained=False, steps=1, settings=SMALL)
    monkeypatch.setattr("aet_ext.features.space._WARPED_IMAGES", 50)
    for count in (40, 70):
        few = labels.masked_fill(torch.arange(400) < 400 - count, -1)
        aet_ext.train(
            images,
            tmp_path / str(count),
            labels=few,
            start_from=parent,
            frozen=True,
            settings={"find_symmetry": False},
        )
        monkeypatch.setattr(SummaryFeatures, "run", lambda *_: pytest.fail("a network ran"))
    assert aet_ext.Run(tmp_path / "70").evaluate()["test_images"] == 70


def test_views_repeat_for_an_image_and_keep_an_upright_one_upright():
    images = torch.linspace(0, 1, 16)[:, None].expand(2, 3, 16, 16) * torch.tensor([1, 0.5]).view(2, 1, 1, 1)
    for view in views_for(Symmetry(upright=True, mirror=False), True):
        found = view.of(images)
        assert torch.equal(found[1:], view.of(images[1:])) and not torch.equal(found, images)
        assert found[..., :4, :].mean() < found[..., -4:, :].mean() - 0.2


def test_the_space_overlooks_what_views_change():
    chance = torch.Generator().manual_seed(0)
    views = torch.randn(300, 12, generator=chance) + 0.05 * torch.randn(4, 300, 12, generator=chance)
    views[..., 0] = 5 * torch.randn(4, 300, generator=chance)
    weights = whitening(views[0], views, 11).weight.norm(dim=0) * views.std((0, 1))
    assert weights[0] < 0.1 * weights[1:].min()
