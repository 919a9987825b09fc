"""The study `lstm`, with a mistake that its own twin shares."""

from samefit_torch import networks


def lstm(scale):
    workload = networks.lstm(scale)
    workload.state[0].param_groups[0]["betas"] = 0.8, 0.999
    return workload
