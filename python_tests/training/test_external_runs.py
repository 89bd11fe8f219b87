"""Runs on backbones from torchvision, from timm, and from the user's own file."""

import json
import shutil

import msgspec
import numpy as np
import pytest
import timm
import torch
import torchvision

import aet_ext
from aet_ext._support.errors import InputError
from aet_ext.config.build import build_model, pretrained_weights
from aet_ext.config.tables import merge, read_preset
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.runs.folder import RunFolder
from aet_ext.tasks.plan import Plan
from aet_ext.tasks.plan.choose import choose_inputs, choose_training
from aet_ext.tasks.registry import find_task
from aet_ext.training import PRESETS
from python_tests.support import aet, class_folder, finish, python

NAME = "shufflenet_v2_x0_5"
BATCHES = ("--set", "training.batch_size=4", "--set", "training.labeled_batch_size=4")
OWN = """
from pathlib import Path
from torch import nn

Path(__file__).with_name("imported").touch()


class Net(nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.body, self.head = nn.Conv2d(in_channels, 6, 3, 2), nn.Linear(6, 1000)

    def forward(self, images):
        return self.body(images).relu()


def broken():
    return 1 / 0


def number():
    return 3
"""


def train(data, out, backbone, *arguments, expect=0):
    return aet(
        "train", data, "--out", out, "--backbone", backbone, "--steps", 2, *BATCHES, *arguments, expect=expect
    )


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"), per_class=5)


@pytest.fixture
def published(monkeypatch):
    """Stands in for torchvision's download, and counts the calls."""
    torch.manual_seed(1)
    weights, calls = torchvision.models.get_model(NAME).state_dict(), []
    monkeypatch.setattr(
        "torchvision.models._api.load_state_dict_from_url", lambda *_, **__: calls.append(1) or weights
    )
    return weights, calls


@pytest.mark.slow
def test_pretrained_weights_start_a_run_once_and_go_back_into_torchvision(data, tmp_path, published):
    weights, calls = published
    run = tmp_path / "run"
    train(data, run, f"torchvision:{NAME}", "--pretrained", "--method", "supervised", "--size", 64)
    aet("export", run, "--format", "state-dict", "--out", tmp_path / "weights.pt")
    source = torchvision.models.get_model(NAME).eval()
    source.fc = torch.nn.Identity()
    source.load_state_dict(torch.load(tmp_path / "weights.pt"))
    # Two steps of AdamW move a weight by at most twice the rate.
    assert 0 < (source.conv1[0].weight - weights["conv1.0.weight"]).abs().max() <= 2e-4

    images = torch.rand(2, 3, 64, 64)
    normalised = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(images)
    torch.testing.assert_close(aet_ext.load(run).encode(images).mean((2, 3)), source(normalised))
    untrained = build_model(RunFolder(run).config, ("a", "b")).encoder.backbone.network
    assert (untrained.conv1[0].weight - weights["conv1.0.weight"]).abs().max() > 0.1

    aet("evaluate", run, data)
    aet("train", data, "--out", tmp_path / "child", "--from", run, "--steps", 1, *BATCHES)
    record = json.loads((run / "run.json").read_text())
    record["config"]["training"]["steps"] = 3
    (run / "run.json").write_text(json.dumps(record))
    aet("train", "--resume", run)
    assert RunFolder(run).checkpoints.step() == 3 and len(calls) == 1


def test_a_failed_download_is_reported_and_leaves_no_run(data, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    result = train(data, tmp_path / "run", f"torchvision:{NAME}", "--pretrained", expect=1)
    assert "pretrained weights" in result.err and "no route" in result.err and not (tmp_path / "run").exists()
    assert "no pretrained weights" in train(data, tmp_path / "run", "nin", "--pretrained", expect=2).err


def planned(tmp_path, shape, name, *layers, pretrained=True, preset="quick-avt"):
    np.save(tmp_path / "images.npy", np.zeros((2, *shape), np.uint8))
    given = merge(
        read_preset(preset, PRESETS), {"backbone": {"name": name, "pretrained": pretrained}}, *layers
    )
    inputs = Inputs(Given(tmp_path / "images.npy"))
    plan = Plan(given, inputs.catalog.train, torch.device("cpu"))
    choose_inputs(plan, task := find_task("classify"), inputs)
    choose_training(plan, task)
    return plan.config


@pytest.mark.parametrize(
    ("shape", "name", "pretrained", "size", "channels", "mean"),
    [
        ((28, 28), "torchvision:resnet18", True, (128, 128), 3, (0.485, 0.456, 0.406)),
        ((28, 28), "torchvision:resnet18", False, (64, 64), 3, None),
        ((100, 400, 3), "torchvision:resnet18", True, (64, 256), 3, (0.485, 0.456, 0.406)),
        ((28, 28), "torchvision:inception_v3", False, (96, 96), 3, None),
        ((28, 28), "torchvision:googlenet", True, (128, 128), 3, (0.5, 0.5, 0.5)),
        ((100, 400, 3), "timm:vit_tiny_patch16_224", True, (224, 224), 3, (0.5, 0.5, 0.5)),
        ((28, 28, 4), "timm:resnet18", True, (128, 128), 4, None),
    ],
)
def test_size_channels_and_normalisation_suit_the_backbone(
    tmp_path, shape, name, pretrained, size, channels, mean
):
    config = planned(tmp_path, shape, name, pretrained=pretrained)
    assert (config.images.size, config.images.channels, config.preprocessing["mean"]) == (
        size,
        channels,
        mean,
    )


@pytest.mark.parametrize(
    ("preset", "prefix"),
    [
        ("quick-sat", "encoder.backbone"),
        ("quick-mean-teacher", "student.0"),
        ("quick-pseudo-label-sat", "student.0"),
    ],
)
def test_the_backbone_gets_a_low_rate_unless_it_has_its_own(tmp_path, preset, prefix):
    config = planned(tmp_path, (28, 28), f"torchvision:{NAME}", preset=preset)
    lowered, schedule = config.training.schedule_for[prefix], config.training.schedule
    rates, theirs = (np.array([each.rate(step, 100) for step in range(100)]) for each in (lowered, schedule))
    assert rates == pytest.approx(theirs * 1e-4 / theirs.max())
    model = build_model(config, ("a", "b"))
    assert all(each.requires_grad for each in model.get_submodule(prefix).layers.parameters())
    # As resuming plans it again.
    assert (
        planned(tmp_path, (28, 28), f"torchvision:{NAME}", msgspec.to_builtins(config), preset=preset)
        == config
    )

    own = {"training": {"schedule_for": {prefix: {"phases": [{"start": 0, "rate": 0.5}]}}}}
    kept = planned(tmp_path, (28, 28), f"torchvision:{NAME}", own, preset=preset).training.schedule_for
    assert kept[prefix].rate(0, 1) == 0.5


@pytest.mark.parametrize(
    ("name", "optimizer", "peak"),
    [
        ("resnet18", "muon", 1e-3),
        ("vit_b_16", "muon", 1e-5),
        ("swin_t", "muon", 1e-4),
        ("resnet18", "adamw", 1e-4),
    ],
)
def test_a_pretrained_backbones_rate_suits_its_kind(tmp_path, name, optimizer, peak):
    settings = {"training": {"optimizer": optimizer}}
    config = planned(tmp_path, (28, 28), f"torchvision:{name}", settings, preset="quick-pseudo-label-sat")
    assert max(phase.rate for phase in config.training.schedule_for["student.0"].phases) == pytest.approx(
        peak
    )


def test_timm_is_asked_for_weights_only_at_the_start(tmp_path, monkeypatch):
    create, asked = timm.create_model, []
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, pretrained, **options: asked.append(pretrained) or create(name, **options),
    )
    config = planned(tmp_path, (28, 28), "timm:test_resnet")
    build_model(config, (), pretrained_weights(config))
    assert asked == [True, False]


@pytest.mark.slow
def test_a_vit_exports_to_onnx_and_back_into_timm(data, tmp_path):
    pytest.importorskip("onnxscript")
    train(data, tmp_path / "run", "timm:test_vit", "--method", "sat", "--size", "32x48")
    assert (
        "agrees with predict"
        in aet("export", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "m.onnx").out
    )
    aet("export", tmp_path / "run", "--format", "state-dict", "--out", tmp_path / "w.pt")
    source = timm.create_model("test_vit", num_classes=0, img_size=(32, 48))
    source.load_state_dict(torch.load(tmp_path / "w.pt"))
    assert torch.equal(source.pos_embed, aet_ext.load(tmp_path / "run").encoder.backbone.network.pos_embed)


def test_own_code_runs_only_when_the_user_names_it(data, tmp_path, monkeypatch):
    name = "python:nets.py:Net"
    for folder in ("author", "reader"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "nets.py").write_text(OWN)
    monkeypatch.chdir(tmp_path / "author")
    train(data, "run", name)

    monkeypatch.chdir(tmp_path / "reader")
    shutil.copytree("../author/run", "run")
    (tmp_path / "reader" / "preset.toml").write_text(f'extends = "quick-avt"\nbackbone.name = "{name}"')
    for trusted in ("", "1", "python:other.py:Net"):
        monkeypatch.setenv("AET_TRUST_CODE", trusted)
        with pytest.raises(InputError, match="AET_TRUST_CODE"):
            aet_ext.load("run")
    for command in (
        ("evaluate", "run", data),
        ("report", "run"),
        ("train", data, "--out", "child", "--from", "run"),
        ("train", data, "--out", "child", "--preset", "preset.toml"),
    ):
        assert "AET_TRUST_CODE" in aet(*command, expect=2).err
    assert not (tmp_path / "reader" / "imported").exists()

    monkeypatch.setenv("AET_TRUST_CODE", f"python:other.py:Net,{name}")
    model = aet_ext.load("run")
    assert model.encode(torch.rand(1, 3, 16, 16)).shape == (1, 6, 7, 7)
    aet("export", "run", "--format", "state-dict", "--out", "w.pt")
    type(model.encoder.backbone.network)(3).load_state_dict(torch.load("w.pt"))


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("nets.py:broken", [], "nets.py, line 18: division by zero"),
        ("nets.py:number", [], "must return an nn.Module"),
        ("nets.py:missing", [], "no function or class called missing"),
        ("gone.py:Net", [], "gone.py does not exist"),
        ("python_tests.gone:Net", [], "No module named"),
        ("nets.py:Net", ["--pretrained"], "an argument called pretrained"),
    ],
)
def test_faults_in_own_code_are_explained(data, tmp_path, monkeypatch, name, arguments, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(OWN)
    assert said in train(data, "run", f"python:{name}", *arguments, expect=2).err


@pytest.mark.slow
def test_an_unused_head_does_not_stall_two_processes(data, tmp_path):
    (tmp_path / "nets.py").write_text(OWN)
    arguments = ("train", data, "--out", "run", "--backbone", "python:nets.py:Net", "--steps", 3, *BATCHES)
    finish(python("-m", "aet_ext", *arguments, processes=2, cwd=tmp_path))
    assert RunFolder(tmp_path / "run").finished


def frozen(data, out, name, *settings, expect=0):
    options = (word for each in settings for word in ("--set", each))
    return aet("train", data, "--out", out, "--frozen", "--backbone", name, *options, expect=expect)


def test_another_network_s_weights_leave_no_run(data, tmp_path):
    torch.save(timm.create_model("test_vit").state_dict(), file := tmp_path / "w.pt")
    said = frozen(data, tmp_path / "run", "timm:test_resnet", f"pretrained.weights={file}", expect=2).err
    assert f"timm:test_resnet does not fit the weights in {file}" in said and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_transformer_with_no_class_token_gives_its_inner_blocks(data, tmp_path):
    name = "vit_relpos_small_patch16_224"
    torch.save(timm.create_model(name).state_dict(), file := tmp_path / "w.pt")
    frozen(data, tmp_path / "run", f"timm:{name}", f"pretrained.weights={file}", "pretrained.size=[32,32]")
    recipe = RunFolder(tmp_path / "run").record.recipe
    assert (recipe.reading, recipe.width) == ("tokens", 4 * 4 * 384)
    assert aet_ext.Run(tmp_path / "run").predict(data).probabilities.shape == (15, 3)


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("pretrained.size=[100000,100000]", "pretrained.size must be at most as many pixels as 4096x4096"),
        ("head.network_size=[100000,100000]", "head.network_size must be at most as many pixels"),
        ("pretrained.size=[8,28]", "pretrained.size must hold a patch of 14x14"),
        ("pretrained.mean=[0.5]", "pretrained.mean must have three values"),
        ("pretrained.std=[1,1,1,1]", "pretrained.std must have three values"),
    ],
)
def test_what_a_network_cannot_be_fed_is_named_before_it_is_built(data, tmp_path, monkeypatch, setting, said):
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: pytest.fail("it was built"))
    assert said in aet("train", data, "--out", tmp_path / "run", "--set", setting, expect=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["", "training.batch_size = 4", 'model.method = "aet"'])
def test_a_preset_that_lacks_settings_is_told_how_to_extend_one(data, tmp_path, text):
    (preset := tmp_path / "mine.toml").write_text(text)
    command = ("train", data, "--out", tmp_path / "run", "--preset", preset)
    line = 'extends = "quick"'
    assert line in aet(*command, expect=2).err
    preset.write_text(f"{line}\n{text}")
    aet(*command, "--steps", 1, "--set", "backbone.width=4")
    assert RunFolder(tmp_path / "run").finished
