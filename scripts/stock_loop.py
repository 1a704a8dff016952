"""The baseline of scripts/bench.py: PyTorch as its tutorials use it, one run after another."""

import math
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset


class StockCosine(nn.Linear):
    def __init__(self, features: int, classes: int, scale: float) -> None:
        super().__init__(features, classes, bias=False)
        self.scale = scale

    def forward(self, features: Tensor) -> Tensor:
        directions = functional.normalize(features), functional.normalize(self.weight)
        return self.scale * functional.linear(*directions)


class Pictures(Dataset):
    """As torchvision's CIFAR classes: an array in memory, and transforms for each PIL image."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray, transform: Callable) -> None:
        self.pixels = np.ascontiguousarray(pixels.transpose(0, 2, 3, 1))
        self.labels, self.transform = labels, transform

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[row])), int(self.labels[row])


def vectors(inputs: np.ndarray, labels: np.ndarray) -> Dataset:
    return TensorDataset(torch.from_numpy(inputs), torch.from_numpy(labels))


def pictures(
    pixels: np.ndarray, labels: np.ndarray, mean: tuple, std: tuple, augmented: bool
) -> Dataset:
    from torchvision import transforms

    steps = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()] if augmented else []
    steps += [transforms.ToTensor(), transforms.Normalize(mean, std)]
    return Pictures(pixels, labels, transforms.Compose(steps))


def train(
    model: nn.Module,
    data: tuple[Dataset, Dataset],
    rate: float,
    decay: float,
    epochs: int,
    batch_size: int,
    workers: int,
    device: torch.device,
) -> float:
    """Train with SGD and cosine decay, validating after each epoch. Returns the last accuracy."""
    cuda = device.type == "cuda"
    torch.backends.cudnn.benchmark = cuda
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": cuda}
    training = DataLoader(data[0], batch_size, shuffle=True, **options)
    validation = DataLoader(data[1], batch_size, **options)
    model.to(device)
    optimiser = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * len(training))
    accuracy = math.nan
    for _ in range(epochs):
        model.train()
        for inputs, labels in training:
            optimiser.zero_grad()
            logits = model(inputs.to(device, non_blocking=True))
            functional.cross_entropy(logits, labels.to(device, non_blocking=True)).backward()
            optimiser.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            hits = [model(x.to(device)).argmax(1).cpu() == y for x, y in validation]
        accuracy = torch.cat(hits).float().mean().item()
    return accuracy
