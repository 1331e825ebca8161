"""Writes the small CNN of the demo beside this file, before and after PyTorch trains it, and the digits."""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import actorflow

FOLDER = Path(__file__).parent
EPOCHS = 30
BATCH = 64


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs))


class Classifier(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = convolution(1, 16)
        self.widen = convolution(16, 32)
        self.residual = nn.Sequential(convolution(32, 32), nn.ReLU(), convolution(32, 32))
        self.head = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.stem(image).relu()
        x = nn.functional.max_pool2d(self.widen(x).relu(), 2)
        return self.head((x + self.residual(x)).relu())


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, EPOCHS * -(-len(images) // BATCH))
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    # The TorchScript exporter names nodes after their modules, which makes the demo's plan easy to read.
    torch.onnx.export(
        model,
        (example,),
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    onnx.checker.check_model(path, full_check=True)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The weights then do not depend on the number of cores.
    digits = load_digits()
    images = (digits.images[:, np.newaxis] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target.astype(np.int64), test_size=0.2, stratify=digits.target, random_state=0
    )
    model = train(torch.from_numpy(train_images), torch.from_numpy(train_labels))
    correct = (model(torch.from_numpy(test_images)).argmax(1).numpy() == test_labels).sum()
    print(f"{correct} of {len(test_labels)} held-out digits are right")

    export(model, torch.from_numpy(test_images), FOLDER / "digits.onnx")
    np.save(FOLDER / "images.npy", np.ascontiguousarray(test_images))
    np.save(FOLDER / "labels.npy", test_labels)
    actorflow.from_torch(Classifier(), torch.from_numpy(test_images), FOLDER / "untrained.onnx")
    np.savez_compressed(FOLDER / "training.npz", image=train_images, labels=train_labels)


if __name__ == "__main__":
    main()
