"""A small convnet in PyTorch. Try: samefit run in_torch.py:workload --mode stock,compiled"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import samefit


def workload() -> samefit.Workload:
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(16 * 7 * 7, 10),
    )
    optimizer = torch.optim.AdamW(model.parameters())

    def step(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    data = TensorDataset(torch.randn(640, 3, 16, 16), torch.randint(10, (640,)))
    loader = DataLoader(data, batch_size=32, shuffle=True)
    return samefit.Workload(model, loader, step=step, state=[optimizer])
