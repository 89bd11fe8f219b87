"""AET, AVT and SAT as a PyTorch user would write them, fed one image at a time through Pillow."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision import transforms

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
SIDE, GREY = 32, 128
CORNERS = np.array([[0, 0], [SIDE, 0], [SIDE, SIDE], [0, SIDE]], np.float32)
TARGET_MEAN = torch.tensor([0, 0, 16, 0, 0, 16, 0, 0])
TARGET_STD = torch.tensor([1, 1, 20, 1, 1, 20, 0.015, 0.015])


def moved_corners(random):
    """The paper's draw: a scale, a quarter turn, and a shift of each corner by whole pixels."""
    scaled = (CORNERS - SIDE / 2) * random.uniform(0.8, 1.2) + SIDE / 2
    return np.roll(scaled, random.integers(4), 0) + random.integers(-4, 5, (4, 2))


class PillowPairs(torch.utils.data.Dataset):
    """The steps of the authors' data set: crop, flip, solve for eight coefficients, warp, normalise."""

    def __init__(self, images):
        self.images = images.permute(0, 2, 3, 1).contiguous().numpy()
        self.random = np.random.default_rng(0)
        self.augment = transforms.Compose([transforms.RandomCrop(SIDE, 4), transforms.RandomHorizontalFlip()])
        self.normalise = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        original = self.augment(Image.fromarray(self.images[index]))
        rows = []
        for (x, y), (u, v) in zip(moved_corners(self.random).tolist(), CORNERS.tolist(), strict=True):
            rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
        coefficients = np.linalg.solve(rows, CORNERS.ravel())
        transformed = original.transform(
            original.size,
            Image.Transform.PERSPECTIVE,
            coefficients,
            Image.Resampling.BILINEAR,
            fillcolor=(GREY,) * 3,
        )
        target = (torch.tensor(coefficients, dtype=torch.float32) - TARGET_MEAN) / TARGET_STD
        return self.normalise(original), self.normalise(transformed), target


class PlainModel(nn.Module):
    """A copy of one of our models' layers, with the sampling and the loss in eager torch."""

    def __init__(self, ours):
        super().__init__()
        ours = copy.deepcopy(ours)
        self.encoder, self.encoder_log_var = ours.encoder.backbone.layers, ours.encoder.log_var
        self.trunk, self.mean, self.log_var = (
            ours.decoder.trunk.layers,
            ours.decoder.head,
            ours.decoder.log_var,
        )
        self.classifier = getattr(ours, "classifier", None)

    def forward(self, original, transformed, target, labels=None):
        before, after = self.encoder(original), self.encoder(transformed)
        spreads = [None, None]
        if self.encoder_log_var is not None:
            spreads = [torch.exp(self.encoder_log_var(mean) / 2) for mean in (before, after)]
        both = torch.cat(
            [self.trunk(self.sample(before, spreads[0])), self.trunk(self.sample(after, spreads[1]))], 1
        )
        if self.log_var is None:
            loss = F.mse_loss(self.mean(both), target)
        else:
            log_var = self.log_var(both)
            loss = (log_var + (target - self.mean(both)).square() * torch.exp(-log_var)).sum(1).mean() / 2
        if self.classifier is not None:
            logits = self.classifier(self.sample(before, spreads[0], draws=5))
            labeled, unlabeled = logits[: len(labels)], logits[len(labels) :]
            loss = (
                loss
                + F.cross_entropy(labeled, labels)
                + 0.1 * F.cross_entropy(unlabeled, unlabeled.softmax(1))
            )
        return loss

    def sample(self, mean, spread, draws=1):
        if spread is None or not self.training:
            return mean
        # On a CPU, randn_like is several times slower for a channels-last tensor than for a flat one.
        noise = torch.randn(mean.numel(), dtype=mean.dtype, device=mean.device)
        return torch.addcmul(mean, spread, noise.as_strided(mean.shape, mean.stride()), value=draws**-0.5)
