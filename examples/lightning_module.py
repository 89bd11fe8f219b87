"""SAT as a Lightning module: many unlabelled images, and labels for a few.

python examples/lightning_module.py [FOLDER] [--steps N]
"""

import argparse

import lightning
import torch
from torch.utils.data import DataLoader, random_split
from torchvision import datasets
from torchvision.transforms import v2

from aet_ext import SAT
from aet_ext.models import Small


class SemiSupervised(lightning.LightningModule):
    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.model = SAT(num_classes, Small(), variational=False, entropy_ramp=0.8)

    def training_step(self, batch: dict) -> torch.Tensor:
        (unlabeled, _), (labeled, labels) = batch["all"], batch["labeled"]
        output = self.model(unlabeled, labeled, labels)
        self.log_dict(output.terms, prog_bar=True)
        return output.loss

    def on_train_batch_end(self, *_: object) -> None:
        # Moves the entropy term's weight along its ramp.
        self.model.after_step(self.global_step / self.trainer.max_steps)

    def test_step(self, batch: list[torch.Tensor]) -> None:
        images, labels = batch
        self.log("accuracy", (self.model.predict(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", help="class folders of images (default: noise, to try the code)")
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()

    decode = v2.Compose([v2.Resize(32), v2.CenterCrop(32), v2.PILToTensor()])
    if options.folder:
        data = datasets.ImageFolder(options.folder, decode)
    else:
        data = datasets.FakeData(image_size=(3, 32, 32), transform=decode)
    train, test = random_split(data, [0.8, 0.2])
    labeled, _ = random_split(train, [0.25, 0.75])

    module = SemiSupervised(len(data.classes) if options.folder else data.num_classes)
    trainer = lightning.Trainer(max_steps=options.steps, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(
        module, {"all": DataLoader(train, 64, shuffle=True), "labeled": DataLoader(labeled, 32, shuffle=True)}
    )
    (scores,) = trainer.test(module, DataLoader(test, 256), verbose=False)
    print(f"accuracy: {scores['accuracy']:.1%}")
