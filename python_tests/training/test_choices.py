"""What the plan chooses for a machine and a method."""

import numpy as np
import pytest
import torch

import aet_ext
from aet_ext.config.build import build_model
from aet_ext.features.base import batch_size
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.models import NIN
from aet_ext.tasks.plan import Plan, choose
from aet_ext.tasks.plan.request import Request
from aet_ext.tasks.plan.symmetry import choose_symmetry
from aet_ext.tasks.registry import find_task
from python_tests.support import SMALL, class_folder

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
TASK, NO_LABELS = find_task("classify"), Inputs(Given(np.zeros((1, 8, 8, 3), np.uint8)))


def blank(count, side=8):
    return find_images(np.zeros((count, side, side, 3), np.uint8)).train


def chosen(listing, device=CPU, method=None, upright=True, **tables):
    plan = Plan(Request([tables], method, upright=upright).settings(TASK, NO_LABELS), listing, device)
    choose.choose_inputs(plan, TASK, NO_LABELS)
    plan.given |= {"find_symmetry": False}
    choose_symmetry(plan, None)
    choose.choose_training(plan, TASK)
    return plan.config


@pytest.mark.parametrize(("count", "batch"), [(1000, 64), (10_000, 128), (50_000, 256)])
def test_a_gpu_s_batch_leaves_a_small_set_its_steps(count, batch, monkeypatch):
    monkeypatch.setattr(choose, "bfloat16_is_faster", lambda device: True)
    assert chosen(blank(count), GPU).training.batch_size == batch


@pytest.mark.parametrize("faster", [False, True])
def test_bfloat16_is_chosen_only_where_it_is_faster_and_known_to_work(faster, monkeypatch):
    monkeypatch.setattr(choose, "bfloat16_is_faster", lambda device: faster)
    assert (chosen(blank(4)).training.precision == "bfloat16") == faster
    assert chosen(blank(4), backbone={"name": "torchvision:resnet18"}).training.precision == "float32"
    assert chosen(blank(4), training={"precision": "float32"}).training.precision == "float32"


def test_no_image_is_contrasted_with_itself_in_a_small_set(tmp_path):
    data = class_folder(tmp_path / "data", per_class=7)
    for method, batch in (("contrastive-aet", 21), ("rotnet", 64)):
        run = aet_ext.train(data, tmp_path / method, method=method, steps=1, settings={"backbone.width": 4})
        assert run.settings["training"]["batch_size"] == batch


def test_scoring_with_nin_fits_a_small_card():
    count = batch_size(load_images(blank(2, 32), ImageFormat(32, 32, 3)), GPU)
    sizes, network = [], NIN().to("meta")
    for layer in network.modules():
        layer.register_forward_hook(lambda *call: sizes.append(call[2].nbytes))
    network(torch.empty(count, 3, 32, 32, device="meta"))
    assert 3 * max(sizes) < 2 * 2**30


def test_our_decoders_get_their_views_and_the_paper_s_does_not():
    for method in ("aet", "avt", "sat"):
        upright, no_up = (chosen(blank(4), method=method, upright=each) for each in (True, False))
        assert (upright.model["decoding"], upright.transform["name"]) == ("views", "window")
        assert (no_up.model["decoding"], no_up.transform["quarter_turns"]) == ("matching", True)
        assert upright.model["color_strength"] > 0
        assert upright.backbone["dense_top"]
    paper = chosen(blank(4), method="avt", model={"decoding": "paper"})
    assert (paper.model["color_strength"], paper.transform["quarter_turns"], paper.backbone["dense_top"]) == (
        0,
        True,
        False,
    )
    bands = find_images(np.zeros((4, 8, 8, 2), np.uint8)).train
    for method in ("avt", "rotnet"):
        assert chosen(bands, method=method).model["color_strength"] == 0


@pytest.mark.parametrize(
    ("given", "name", "turn_weight"),
    [
        ({"degrees": 5}, "window", 1),
        ({"degrees": 5, "shift": 0.1}, "window", 1),
        ({"shift": 0.1}, "projective", 1),
        ({"quarter_turns": True}, "projective", 0),
        ({"name": "affine"}, "affine", 0),
    ],
)
def test_the_shared_turn_is_decoded_only_beside_a_family_that_keeps_up(given, name, turn_weight):
    config = chosen(blank(4), method="avt", transform=given)
    assert (config.transform["name"], config.model["turn_weight"]) == (name, turn_weight)


def test_naming_the_window_keeps_decoys_out_with_no_up():
    config = chosen(blank(4), method="avt", upright=False, transform={"name": "window"})
    assert config.model["decoding"] == "views"


def test_a_parent_with_another_decoder_keeps_its_views_to_itself(tmp_path):
    data = class_folder(tmp_path / "data")
    options = {"method": "aet", "steps": 1}
    old = aet_ext.train(data, tmp_path / "old", settings=SMALL | {"model.decoding": "paper"}, **options)
    new = aet_ext.train(data, tmp_path / "new", start_from=old, settings=SMALL, **options)
    assert new.settings["model"]["turn_weight"] > 0


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(choose, "bfloat16_is_faster", lambda device: device.type == "cuda")


def parameters(draft):
    return sum(each.numel() for each in build_model(draft).backbone.parameters())


def test_the_network_grows_with_the_time_the_machine_and_the_data(two_cores):
    many, few = blank(10_000, 32), blank(500, 32)
    sizes = [parameters(chosen(many, training={"minutes": minutes})) for minutes in (1, 10, 40, 120)]
    assert sizes == sorted(set(sizes))
    assert parameters(chosen(many, GPU)) > 10_000_000 > parameters(chosen(few, GPU))
    assert parameters(chosen(few, training={"minutes": 40})) == sizes[0]
    assert parameters(chosen(many, training={"steps": 10**6})) == sizes[0]


def test_more_time_goes_first_to_the_detail_of_larger_images(two_cores):
    stems = [chosen(blank(4, 64), training={"minutes": minutes}).backbone["stem"] for minutes in (1, 10)]
    assert stems == [1, 0]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "residual"),
        ({"backbone": {"width": 8}}, "residual"),
        ({"backbone": {"stem": 1}}, "residual"),
        ({"backbone": {"width": 8, "blocks": 2}}, "residual"),
        ({"method": "avt"}, "residual"),
        ({"method": "dat"}, "small"),
        ({"method": "dat", "backbone": {"width": 8}}, "small"),
        ({"method": "dat", "backbone": {"blocks": 2}}, "residual"),
        ({"images": {"size": [8, 8]}}, "small"),
    ],
)
def test_which_network_a_request_gets_that_names_none(options, name):
    draft = chosen(blank(4, 32), **options)
    assert draft.backbone["name"] == name
    assert options.get("backbone", {}).items() <= draft.backbone.items()
    assert (draft.training.bias_rate > 1) == (name == "residual")


@pytest.mark.parametrize("name", ["small", "residual"])
def test_a_named_network_is_still_fitted_to_the_images(name):
    assert chosen(blank(4, 64), backbone={"name": name}, training={"steps": 1}).backbone["stem"] == 1


@pytest.mark.parametrize(
    ("training", "gives_way"),
    [({}, True), ({"steps": 5}, False), ({"epochs": 5}, False), ({"minutes": 1, "give_way": False}, False)],
)
def test_only_a_run_by_the_clock_gives_up_threads(training, gives_way):
    assert chosen(blank(4), training=training).training.give_way == gives_way


@pytest.mark.parametrize(
    ("options", "tuned"), [({}, True), ({"upright": False}, False), ({"head": {}}, False)]
)
def test_what_won_on_upright_photographs_is_chosen_only_there(options, tuned):
    draft = chosen(blank(4, 32), **options)
    assert (draft.backbone["fixed_whitening"], draft.model["head_pool"]) == (tuned, 2 if tuned else 4)
