import dataclasses
import re

import pytest
import torch
from PIL import Image

from aet_ext import AVT, load
from aet_ext.models import Posterior, Small
from aet_ext.ops import diagnosis
from aet_ext.report.warps import decoded_warps
from python_tests.support import aet


@pytest.mark.slow
def test_a_short_demo_learns_from_the_shipped_images_and_never_overwrites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    before, after, masks = map(float, re.findall(r"([\d.]+)%", aet("demo", "--steps", 200).out))
    assert 70 < before < after and masks > 85
    assert Image.open("runs/demo-2/masks.png").size == (1168, 776)
    model = load("runs/demo-2")
    assert isinstance(model, AVT)
    assert (model.encoder.backbone.in_channels, *model.preprocessing.size) == (1, 28, 28)
    assert len(Image.open("runs/demo-2/warps.png").getcolors()) > 100


def test_a_perfect_decoder_s_warps_are_the_true_ones():
    targets = []

    class Told(torch.nn.Module):
        def forward(self, before, after):
            return Posterior(targets[-1], torch.zeros_like(targets[-1]))

    model = AVT(Small(width=2), decoder=Told()).eval()
    model.sampler.register_forward_hook(lambda *call: targets.append(call[2].target))
    original, warped, decoded = decoded_warps(model, torch.rand(4, 3, 16, 16))
    torch.testing.assert_close(decoded, warped, atol=1e-3, rtol=0)
    assert not torch.allclose(original, warped, atol=0.1)


def test_doctor_reports_the_build_and_checks_every_device():
    findings = aet("doctor", "--json").json()
    assert findings["ok"]
    assert findings["build"] == diagnosis.describe_build()
    assert len(findings["devices"]) == 1 + torch.cuda.device_count()
    assert len(findings["devices"]["cpu"]["checks"]) >= 5


def test_doctor_fails_when_a_kernel_is_wrong(monkeypatch):
    first, *rest = diagnosis.check_kernels(torch.device("cpu"))
    monkeypatch.setattr(
        diagnosis, "check_kernels", lambda _: [dataclasses.replace(first, passed=False), *rest]
    )
    assert f"FAIL {first.name}" in aet("doctor", expect=1).out
