"""AVT in an ordinary PyTorch loop.

python examples/plain_loop.py [FOLDER] [--steps N]
"""

import argparse

import torch
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets
from torchvision.transforms import v2

from aet_ext import AVT
from aet_ext.models import Small

parser = argparse.ArgumentParser()
parser.add_argument("folder", nargs="?", help="class folders of images (default: noise, to try the code)")
parser.add_argument("--steps", type=int, default=500)
options = parser.parse_args()

# The loader only decodes. The model crops, flips, warps and normalises whole uint8 batches.
decode = v2.Compose([v2.Resize(32), v2.CenterCrop(32), v2.PILToTensor()])
if options.folder:
    data = datasets.ImageFolder(options.folder, decode)
else:
    data = datasets.FakeData(image_size=(3, 32, 32), transform=decode)
loader = DataLoader(data, batch_size=64, sampler=RandomSampler(data, num_samples=64 * options.steps))

device = "cuda" if torch.cuda.is_available() else "cpu"
model = AVT(backbone=Small(), noise_scale=0.1, log_var_scale=0.001).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for step, (images, _) in enumerate(loader):
    loss = model(images.to(device)).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0 or step == options.steps - 1:
        print(f"step {step}: loss {loss.item():.3f}")

with torch.no_grad():
    features = model.eval().encode(images.to(device))
print("features:", tuple(features.shape))
