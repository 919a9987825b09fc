"""PyTorch workloads as users write them: everyday ones, and ones with a mistake."""

import itertools
import time

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import samefit


def _net():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))


def _batches():
    return ((np.random.randn(8, 6), np.random.randint(3, size=8)) for _ in itertools.count())


def _training(model, *, rate=0.01, after=lambda loss: loss, listed=True, batches=None):
    optimiser = torch.optim.Adam(model.parameters(), rate)

    def step(x, y):
        optimiser.zero_grad()
        loss = cross_entropy(model(x), y)
        loss.backward()
        optimiser.step()
        return after(loss)

    state = [optimiser] if listed else []
    return samefit.Workload(
        model, _batches() if batches is None else batches, step=step, state=state
    )


def plain():
    return _training(_net())


def faster_rate():
    return _training(_net(), rate=0.01001)


def other_draws():
    torch.randn(1)
    return _training(_net())


def wider():
    return _training(nn.Sequential(nn.Linear(6, 17), nn.ReLU(), nn.Linear(17, 3)))


def convnet():
    """A short last batch, batch normalisation, dropout, clipping, a schedule and accumulation."""
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 3))
    data = torch.utils.data.TensorDataset(torch.randn(52, 2, 8, 8), torch.randint(3, (52,)))
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, total_steps=10)
    seen = 0

    def step(x, y):
        nonlocal seen
        loss = cross_entropy(model(x), y)
        loss.backward()
        seen += 1
        if seen % 2 == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        return loss.item()

    loader = torch.utils.data.DataLoader(data, batch_size=8, shuffle=True)
    return samefit.Workload(model, loader, step=step, state=[optimiser, schedule])


def float16_with_tied_weights():
    model = nn.Sequential(nn.Embedding(12, 8), nn.LayerNorm(8), nn.Linear(8, 12, bias=False))
    model[2].weight = model[0].weight
    optimiser = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19)  # The first steps overflow.

    def step(words, following):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = cross_entropy(model(words), following)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        return loss

    batches = [{"words": w, "following": (w + 1) % 12} for w in torch.randint(12, (8, 10))]
    return samefit.Workload(model, batches, step=step, state=[optimiser, scaler])


def forward():
    class TwoHeads(nn.Linear):
        def forward(self, x):
            logits = super().forward(x)
            return {"logits": logits, "best": [logits.argmax(1)]}

    return samefit.Workload(TwoHeads(6, 3), torch.randn(4, 8, 6))


def causal_attention():
    class Attends(nn.Linear):
        def forward(self, x):
            scores = (x @ x.T).masked_fill(torch.ones(8, 8).triu(1).bool(), -torch.inf)
            return super().forward(scores.softmax(1) @ x)

    return _training(nn.Sequential(nn.Linear(6, 6), Attends(6, 3)))


def awkward_names():
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights, self.loss = nn.Parameter(torch.randn(6, 6)), nn.Parameter(torch.randn(6))
            self.output = nn.Linear(6, 3)

        def forward(self, x):
            return self.output(x @ self.weights + self.loss)

    return _training(Named())


def rate_below_rounding():
    return _training(_net(), rate=1e-8)


def dropped_alpha():
    """PyTorch 2.13's compiler drops `alpha` from this addition."""
    model = nn.Linear(4, 4, bias=False)

    @torch.no_grad()
    def step(a, b):
        model.weight.copy_(torch.add(model.weight, a @ b, alpha=-0.1))
        return model.weight.sum()

    return samefit.Workload(model, [tuple(pair) for pair in torch.randn(3, 2, 4, 4)], step=step)


def custom_kernel():
    @torch.library.custom_op("mine::wave", mutates_args=())
    def wave(x: torch.Tensor) -> torch.Tensor:
        return x.sin()

    model = _net()
    model.register_forward_hook(lambda module, inputs, output: wave(output))
    return samefit.Workload(model, torch.randn(2, 8, 6))


def never_the_same_bytes():
    """As a GPU's atomic additions do, this rounds differently each time."""
    model = _net()

    def jiggle(gradient):
        up = np.random.default_rng().random(gradient.shape) < 0.5
        return gradient.nextafter(torch.where(torch.from_numpy(up), gradient * 2, gradient))

    model[0].weight.register_hook(jiggle)
    return _training(model)


def leaks():
    kept = []
    return _training(_net(), after=lambda loss: kept.append(torch.ones(2**19)) or loss)


def forgets_optimiser():
    return _training(_net(), listed=False)


def forgets_scheduler():
    schedules = []
    workload = _training(_net(), after=lambda loss: schedules[0].step() or loss)
    schedules.append(torch.optim.lr_scheduler.ExponentialLR(workload.state[0], 0.9))
    return workload


def forgets_generator():
    model, generator = _net(), torch.Generator().manual_seed(1)
    model.register_forward_hook(lambda _, x, y: y + torch.randn(y.shape, generator=generator))
    return _training(model)


def raises():
    return _training(_net(), after=lambda loss: 1 // 0)


def hangs():
    return _training(_net(), after=lambda loss: time.sleep(600))


def no_loss():
    return _training(_net(), after=lambda loss: None)


def no_batches():
    return _training(_net(), batches=[])


def nan_loss():
    return _training(_net(), after=lambda loss: (-loss).sqrt())


def nan_batch():
    x = np.ones((8, 6))
    x[2, 5] = np.nan
    return _training(_net(), batches=[next(_batches()), (x, np.zeros(8, int))])


def not_a_workload():
    return _net()


def too_large():
    model = _net()
    model.register_buffer("table", torch.zeros(1).expand(2**38))
    return _training(model)


def chosen():
    """Return the workload that the seed numbers, so that one worker can serve many tests."""
    return CHOICES[torch.initial_seed()]()


CHOICES = [
    *(convnet, float16_with_tied_weights, forward, custom_kernel, never_the_same_bytes, leaks),
    *(forgets_optimiser, forgets_scheduler, forgets_generator, no_loss, no_batches, nan_loss),
    awkward_names,
    *(nan_batch, not_a_workload, too_large, raises, causal_attention, rate_below_rounding),
]
