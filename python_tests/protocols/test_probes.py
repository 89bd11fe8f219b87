import copy

import pytest
import torch

from aet_ext import AET, AVT
from aet_ext._support.errors import InputError
from aet_ext.config.tables import merge, read_preset
from aet_ext.images import ImageFormat
from aet_ext.models import AlexNet, Small
from aet_ext.protocols.evaluate import PRESETS, make_protocol
from aet_ext.protocols.probes import ProbeLayers
from aet_ext.transforms import Preprocessing
from python_tests.support import class_folder, examples, predictor_of


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return examples(class_folder(tmp_path_factory.mktemp("data")), ImageFormat(16, 16, 3))


def protocol(name="heads", **changes):
    return make_protocol(merge(read_preset(name, PRESETS), changes))


def sizes(probes):
    heads = zip(probes.names, probes.heads, strict=True)
    return {name: sum(parameter.numel() for parameter in head.parameters()) for name, head in heads}


def test_heads_learn_and_the_encoder_stays_frozen_batch_norm_included(images, device):
    torch.manual_seed(0)
    model = AVT(Small(width=8), noise_scale=0.001).to(device).eval()
    before = copy.deepcopy(model.state_dict())
    scores = protocol(training={"steps": 60, "batch_size": 16}).score(predictor_of(model), images, images)[
        "scores"
    ]
    assert scores.keys() == {"conv", "1fc", "2fc", "3fc"}
    assert min(scores.values()) > 0.7
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())


def test_several_layers_share_one_pass_of_the_encoder(images):
    model, calls = AET(Small(width=4)).eval(), []
    pixels = images.images.read(torch.arange(4))
    probes = ProbeLayers(
        model, protocol(heads=["1fc", "2fc"], layers=["block1", "block3", "average"]), 3, pixels
    )
    model.encoder.backbone.layers.block1.register_forward_hook(lambda *_: calls.append(1))
    assert len(probes(pixels, torch.zeros(4, dtype=torch.long)).terms) == 6
    assert calls == [1]


def test_nin_s_heads_against_a_count_by_hand():
    probes = ProbeLayers(AET().eval(), protocol(), 10, torch.zeros(1, 3, 32, 32))
    assert sizes(probes) == {
        "1fc": 12288 * 10 + 10,
        "2fc": 12288 * 200 + 400 + 2010,
        "3fc": 12288 * 200 + 400 + 200 * 200 + 400 + 2010,
        "conv": 192 * 192 * (9 + 1 + 1) + 3 * 384 + 1930,
    }


def test_alexnet_s_heads_against_a_count_by_hand():
    model, example = AET(AlexNet()).eval(), torch.zeros(1, 3, 224, 224)
    widths = [9216, 9408, 9600, 9216, 9216]
    linear = sizes(ProbeLayers(model, protocol("imagenet-linear"), 10, example))
    assert list(linear.values()) == [10 * width + 10 for width in widths]
    dense = 9216 * 4096 + 4096 * 4096 + 4 * 4096 + 4096 * 10 + 10
    rest = sizes(ProbeLayers(model, protocol("imagenet-nonlinear"), 10, example))
    assert rest == {"conv4/conv": 256 * 256 * 9 + 3 * 256 + dense, "conv5/conv": dense}


def test_ten_crops_are_torchvision_s(images):
    from torchvision.transforms.v2.functional import ten_crop

    preprocessing = Preprocessing(size=(16, 16), crop=(12, 12), mean=(0,) * 3, std=(1,) * 3)
    model, pixels, seen = AET(Small(width=4), preprocessing=preprocessing).eval(), images.images.read([0]), []
    probes = ProbeLayers(model, protocol("1fc"), 3, pixels).eval()
    model.encoder.backbone.layers.block1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    probes.probabilities(pixels, ten_crops=True)
    as_lists = [
        sorted(crop.flatten().tolist() for crop in crops)
        for crops in (seen, ten_crop(pixels / 255, [12, 12]))
    ]
    assert as_lists[0] == as_lists[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": ["blok2"]}, "did you mean 'block2'"),
        ({"layers": ["block1"]}, "a conv head goes on block2"),
        ({"pool": {"block1": 2}}, "not one of the probed layers"),
    ],
)
def test_heads_that_cannot_be_built_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        ProbeLayers(AET(Small(width=4)).eval(), protocol(**changes), 3, torch.zeros(1, 3, 16, 16))
