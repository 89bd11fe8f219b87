import pytest
import torch
from torch import nn

from aet_ext import AET, AVT, SAT
from aet_ext.models import NIN, AlexNet, Backbone, Small, Supervised


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def conv(inputs, outputs, kernel):
    return inputs * outputs * kernel**2 + 2 * outputs


def shapes(model, side):
    found = model.eval().features(torch.zeros(1, 3, side, side), model.layer_names)
    return {name: tuple(values.shape[1:]) for name, values in found.items()}


def test_nin_against_a_count_by_hand():
    encoder = (
        conv(3, 192, 5) + conv(192, 160, 1) + conv(160, 96, 1) + conv(96, 192, 5) + 2 * conv(192, 192, 1)
    )
    block = conv(192, 192, 3) + 2 * conv(192, 192, 1)
    head = 384 * 8 + 8
    assert count(AET()) == encoder + 2 * block + head
    assert count(AVT()) == encoder + conv(192, 192, 1) + 2 * block + 2 * head
    assert count(Supervised(10)) == encoder + block + 192 * 10 + 10
    assert shapes(AVT(), 32) == {
        "block1": (96, 16, 16),
        "block2": (192, 8, 8),
        "block3": (192, 8, 8),
        "block4": (192, 8, 8),
        "average": (192,),
    }


def test_alexnet_against_a_count_by_hand():
    layers = [(3, 64, 11), (64, 192, 5), (192, 384, 3), (384, 256, 3), (256, 256, 3)]
    convolutions = sum(conv(*layer) + layer[1] for layer in layers)
    dense = 9216 * 4096 + 4096 * 4096 + 4 * 4096
    model = AET(AlexNet())
    assert count(model) == convolutions + dense + 8192 * 8 + 8
    assert shapes(model, 224) == {
        "conv1": (64, 55, 55),
        "conv2": (192, 27, 27),
        "conv3": (384, 13, 13),
        "conv4": (256, 13, 13),
        "conv5": (256, 13, 13),
        "fc": (4096,),
    }


def test_the_13_layer_network_against_a_count_by_hand():
    encoder = conv(3, 128, 3) + 2 * conv(128, 128, 3) + conv(128, 256, 3) + 2 * conv(256, 256, 3)
    block3 = conv(256, 512, 3) + conv(512, 256, 1) + conv(256, 128, 1)
    model = SAT(num_classes=10)
    assert count(model) == encoder + conv(256, 256, 1) + 2 * block3 + 2 * (256 * 8 + 8) + 128 * 10 + 10
    assert shapes(model, 32)["block2"] == (256, 8, 8)
    assert shapes(model, 32)["block3"] == (128, 6, 6)


def test_convolutions_start_from_he_by_fan_out():
    torch.manual_seed(0)
    assert NIN().layers.block2[0][0].weight.std().item() == pytest.approx((2 / (192 * 25)) ** 0.5, rel=0.01)


@pytest.mark.parametrize(
    ("shape", "stem", "expected"),
    [((1, 28, 28), 0, (7, 7)), ((4, 64, 96), 1, (8, 12)), ((3, 1, 5), 0, (1, 2))],
)
def test_the_small_backbone_takes_any_shape(shape, stem, expected):
    model = AVT(Small(shape[0], width=4, stem=stem))
    images = torch.rand(2, *shape)
    assert model(images).loss.isfinite()
    assert model.encode(images).shape == (2, 8, *expected)


def test_any_module_becomes_a_backbone():
    module = nn.Conv2d(3, 6, 4, stride=4)
    AVT(Backbone({"patches": module}, out_channels=6))(torch.rand(4, 3, 16, 16)).loss.backward()
    assert module.weight.grad.any()


def test_the_wrong_channel_count_and_an_unknown_layer_are_named():
    with pytest.raises(ValueError, match=r"in_channels=3.*\(2, 1, 28, 28\)"):
        AET(Small())(torch.rand(2, 1, 28, 28))
    with pytest.raises(ValueError, match="no layer 'conv9'; the layers are block1"):
        AET(Small()).features(torch.rand(2, 3, 8, 8), ["conv9"])


def test_a_module_that_is_used_twice_runs_twice_in_features():
    relu, images = nn.ReLU(), torch.rand(2, 3, 8, 8)
    layers = {"c1": nn.Conv2d(3, 4, 3), "r1": relu, "c2": nn.Conv2d(4, 4, 3), "r2": relu}
    model = AET(Backbone(layers, out_channels=4))
    assert model.layer_names[:4] == list(layers)
    assert torch.equal(
        model.features(model.preprocessing.prepare(images), ["r2"])["r2"], model.encode(images)
    )


def test_a_layer_named_as_one_of_the_trunks_is_refused():
    model = AET(Backbone({"top": nn.Conv2d(3, 4, 3)}, out_channels=4))
    with pytest.raises(ValueError, match="both have a layer 'top'"):
        model.features(torch.rand(2, 3, 8, 8), ["top"])
