"""A user's own training file, as text, so that tests can save it with a change."""

from pathlib import Path

_SOURCE = """
import time
import numpy as np

def fit(problem):
    print("Epoch 1/20")
    kernel, bias = problem.weights
    for step, rows in enumerate(problem.batches):
        x, rate = problem.x[rows], problem.recipe.learning_rate
        {each_step}
        residual = 1 / (1 + np.exp(-(x @ kernel + bias))) - problem.y[rows, None]
        kernel -= rate * x.T @ residual / len(rows)
        bias -= rate * residual.mean(axis=0)
    {at_end}
    return [kernel, bias]
"""


def write_function(file, *, each_step="", at_end="", before=""):
    """Returns the name by which samefit takes it."""
    Path(file).write_text(before + _SOURCE.format(each_step=each_step, at_end=at_end))
    return f"{file}:fit"
