import torch
from torch import nn
from torch.nn import functional

torch.set_num_threads(1)


def fit(problem, fault):
    recipe, kind, start = problem.recipe, fault.kind, fault.start(problem)
    layers = [nn.Linear(*kernel.shape, dtype=torch.tensor(kernel).dtype) for kernel in start[::2]]
    for layer, kernel, bias in zip(layers, start[::2], start[1::2], strict=True):
        layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(bias)})
    model = nn.Sequential(*[part for layer in layers for part in (layer, nn.Tanh())][:-1])
    layers[0].weight.requires_grad_(kind != "frozen")
    optimiser = _optimiser(recipe, fault, layers)
    x, y = torch.tensor(problem.x), torch.tensor(problem.y)
    narrow = {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(kind)

    for step, rows in enumerate(fault.batches(problem), start=1):
        rows = torch.tensor(rows[: len(rows) // 2] if kind == "half-batch" else rows)
        with torch.autocast("cpu", narrow, enabled=bool(narrow)):
            logits = model(x[rows]).to(x.dtype)
        if kind != "stale":
            optimiser.zero_grad()
        _loss(logits, y[rows], fault.at(step), fault.size).backward()
        if kind == "clip-norm":
            nn.utils.clip_grad_norm_(model.parameters(), fault.size)
        elif kind == "clip-value":
            nn.utils.clip_grad_value_(model.parameters(), fault.size)
        elif kind == "bias-doubled":
            layers[-1].bias.grad *= 2
        for group in optimiser.param_groups:
            group["lr"] = fault.rate(step, recipe.learning_rate)
        optimiser.step()
    return [parameter.detach().t() for parameter in model.parameters()]


def _optimiser(recipe, fault, layers):
    groups = [
        {"params": [layer.weight for layer in layers], "weight_decay": recipe.l2},
        {"params": [layer.bias for layer in layers]},
    ]
    if fault.kind == "decay":
        groups = [group | {"weight_decay": fault.size} for group in groups]
    epsilon = fault.size if fault.kind == "epsilon" else recipe.epsilon
    if recipe.optimizer == "adam":
        return torch.optim.Adam(groups, eps=epsilon)
    if recipe.optimizer == "rmsprop":
        return torch.optim.RMSprop(groups, alpha=recipe.rho, eps=epsilon)
    momentum = fault.size if fault.kind == "momentum" else recipe.momentum
    return torch.optim.SGD(groups, momentum=momentum, nesterov=recipe.optimizer == "nesterov")


def _loss(logits, labels, kind, size):
    reduction, smoothing = "sum" if kind == "summed" else "mean", size * (kind == "smoothed")
    if logits.shape[1] > 1:
        if kind == "broadcast":
            return -logits.log_softmax(1)[torch.arange(len(labels)), labels[:, None]].mean()
        logits = logits.softmax(1) if kind == "activated" else logits
        return functional.cross_entropy(
            logits, labels, reduction=reduction, label_smoothing=smoothing
        )
    if kind == "broadcast":
        return (functional.softplus(logits) - logits * labels).mean()
    logits = logits.sigmoid() if kind == "activated" else logits
    targets = labels.to(logits.dtype) * (1 - smoothing) + smoothing / 2
    return functional.binary_cross_entropy_with_logits(logits[:, 0], targets, reduction=reduction)
