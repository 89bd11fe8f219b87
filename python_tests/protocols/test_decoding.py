"""Decoders that are told the answer, so that the right score is known."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from aet_ext import AVT
from aet_ext.images import ImageFormat
from aet_ext.models import Posterior, Small
from aet_ext.protocols.decoding import Decoding
from aet_ext.transforms import Affine, QuarterTurn
from python_tests.support import examples, predictor_of


def score(tmp_path, family, answer):
    np.save(tmp_path / "blank.npy", np.zeros((1500, 3, 20, 20), np.uint8))
    images = examples(tmp_path / "blank.npy", ImageFormat(20, 20, 3))
    targets = []

    class Told(nn.Module):
        def forward(self, before, after):
            return answer(targets[-1])

    torch.manual_seed(0)
    model = AVT(Small(width=1), family, Told()).eval()
    model.sampler.register_forward_hook(lambda *call: targets.append(call[2].target))
    return Decoding().score(predictor_of(model), images, images)


def test_a_shift_of_three_and_four_pixels_is_an_error_of_five(tmp_path):
    off = torch.tensor([0, 0, 3 / 4, 4 / 4, 0, 0])
    scores = score(tmp_path, Affine(), lambda target: Posterior(target + off, torch.zeros_like(target)))
    assert scores["corner_error"] == pytest.approx({"mean": 5, "median": 5}, abs=1e-3)


def test_guessing_the_mean_of_quarter_turns_is_off_by_half_the_diagonal(tmp_path):
    def answer(target):
        return Posterior(target[:, :0], target[:, :0], (torch.eye(4)[target[:, 0].long()],))

    scores = score(tmp_path, QuarterTurn(), answer)
    assert scores["corner_error"]["mean"] == 0
    assert scores["corner_error_of_guessing"]["mean"] == pytest.approx(10 * math.sqrt(2), rel=0.01)
    assert "coverage" not in scores


@pytest.mark.parametrize(("claimed", "expected"), [(0.1, [0.5, 0.9, 0.95]), (0.05, [0.264, 0.589, 0.673])])
def test_honest_intervals_cover_their_level_and_overconfident_ones_do_not(claimed, expected, tmp_path):
    def answer(target):
        return Posterior(
            target + 0.1 * torch.randn_like(target), torch.full_like(target, 2 * math.log(claimed))
        )

    assert list(score(tmp_path, Affine(), answer)["coverage"].values()) == pytest.approx(expected, abs=0.02)
