import pytest
import torch
import torch.nn.functional as F

from aet_ext.models import Small
from aet_ext.transforms import Preprocessing
from benchmarks.study.fixmatch import FixMatch
from benchmarks.study.simclr import SimCLR


@pytest.fixture
def images():
    torch.manual_seed(0)
    return F.interpolate(torch.rand(16, 3, 2, 2), 16, mode="bilinear").mul(255).byte()


@pytest.mark.parametrize("head_on", ["trunk", "map"])
def test_simclr_learns_to_match_views(images, head_on):
    model = SimCLR(Small(width=8), preprocessing=Preprocessing(), smallest_area=0.5, head_on=head_on)
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    for _ in range(40):
        optimizer.zero_grad()
        loss = model(images).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert sum(losses[-5:]) / 5 < losses[0] - 0.3
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_fixmatch_learns_only_the_guesses_that_it_is_sure_of(images):
    still = Preprocessing(padding=0, flip=False)
    model = FixMatch(
        3, Small(width=4), preprocessing=still, unlabeled_weight=2, operations=0, cutout=0
    ).eval()
    unlabeled, labeled, labels = images[:12], images[12:], torch.tensor([0, 1, 2, 0])
    confidence = model.predict(unlabeled).amax(1).sort().values
    model.threshold = confidence[7:9].mean().item()
    on_labels = F.nll_loss(model.predict(labeled).log(), labels)
    expected = on_labels - 2 * confidence[8:].log().sum() / 12
    torch.testing.assert_close(model(unlabeled, labeled, labels).loss, expected)
