import torch
from torch import nn

import samefit
from tests.random_workloads import CLASSES, LENGTH, SIDE, WORDS, Plan

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh, "silu": nn.SiLU}
OPTIMISERS = {
    "sgd": torch.optim.SGD,
    "momentum": lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.9, nesterov=True),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
}


class Net(nn.Module):
    def __init__(self, plan):
        super().__init__()
        self.plan, width, activation = plan, plan.width, ACTIVATIONS[plan.activation]()
        norm = nn.BatchNorm2d if plan.architecture == "conv" else nn.LayerNorm
        norm = norm(width) if plan.normalised else nn.Identity()
        self.embed = nn.Embedding(WORDS, width) if plan.takes_words else nn.Identity()
        if plan.architecture == "mlp":
            self.body, inputs = nn.Sequential(nn.Linear(12, width), norm, activation), width
        elif plan.architecture == "conv":
            layers = nn.Conv2d(3, width, 3, padding=1), norm, activation, nn.MaxPool2d(2)
            self.body, inputs = nn.Sequential(*layers), width * SIDE**2 // 4
        elif plan.architecture == "attention":
            self.body = nn.TransformerEncoderLayer(
                width, 2, 2 * width, plan.dropout, activation, batch_first=True
            )
            inputs = width * LENGTH
        else:
            self.body, inputs = nn.LSTM(width, width, batch_first=True), width * LENGTH
        self.head = nn.Sequential(
            nn.Flatten(), nn.Dropout(plan.dropout), nn.Linear(inputs, CLASSES)
        )

    def forward(self, x):
        plan = self.plan
        # On a CPU, PyTorch has no LSTM in float16.
        is_float16 = plan.dtype == "float16" and plan.architecture != "lstm"
        narrow = torch.float16 if is_float16 else torch.bfloat16
        with torch.autocast(x.device.type, narrow, enabled=plan.dtype != "float32"):
            x = self.body(x.permute(0, 3, 1, 2) if plan.architecture == "conv" else self.embed(x))
            logits = self.head(x[0] if plan.architecture == "lstm" else x).float()
        return plan.spoiled(0, logits) if plan.fault and not plan.optimiser else logits


def build(plan):
    model = Net(plan)
    if not plan.optimiser:
        return samefit.Workload(model.eval(), plan.batches())
    weights = list(model.parameters())
    optimiser = OPTIMISERS[plan.optimiser](weights, lr=plan.rate)
    victim = model.get_parameter(plan.choose_victim(dict(model.named_parameters())))

    def step(x, y):
        before = victim.detach().clone()
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        if plan.clips:
            nn.utils.clip_grad_norm_(weights, 0.5)
        optimiser.step()
        if plan.fault:
            with torch.no_grad():
                victim.copy_(plan.spoiled(before, victim))
        return loss

    return samefit.Workload(model, plan.batches(), step=step, state=[optimiser])


def right():
    return build(Plan.draw())


def wrong_value():
    return build(Plan.draw("value"))


def wrong_update():
    return build(Plan.draw("update"))
