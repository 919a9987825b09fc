"""Compile tuned JAX for an H100 that is not there. Run it with a GPU worker's switches."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental import topologies

from samefit.engine.selection import select
from samefit.problem import draw_problem
from samefit_jax.model import Model
from samefit_jax.optimiser import OptaxOptimiser
from samefit_runtime.on_jax import mle, sgd

TARGET = Path(__file__).with_name("stubs").joinpath("h100.txtpb").read_text()
[H100] = topologies.get_topology_desc(
    "h100", "cuda", target_config=TARGET, topology="1x1x1"
).devices


def on_h100(arrays, *leading):
    sharding = jax.sharding.SingleDeviceSharding(H100)
    return jax.tree.map(
        lambda it: jax.ShapeDtypeStruct((*leading, *it.shape), it.dtype, sharding=sharding), arrays
    )


def lower(program, study, optimizer="sgd"):
    study = select(study, optimizer=optimizer).sources[study].study
    problem, _ = draw_problem(study, "sgd", seed=1, rows=min(study.rows, 25_500))
    model = Model(problem.hypothesis, tuned=True)
    if program in ("gradient", "expansion"):
        sample = [np.arange(1000)] if program == "expansion" else []
        arrays = [problem.x.T, problem.y_as("float64", "int32"), problem.start, *sample]
        return getattr(mle, program).lower(problem.hypothesis, model, *on_h100(arrays))
    arrays = [
        [array.astype("float32") for array in problem.weights],
        problem.x.astype("float32"),
        problem.y_as("float32", "int32"),
        problem.batch_blocks,
    ]
    arguments = on_h100(arrays, 5) if program == "fit_many" else on_h100(arrays)
    parts = model, OptaxOptimiser(problem.recipe)
    return getattr(sgd, program).lower(*parts, *arguments, unroll=sgd.UNROLL["gpu"])


if __name__ == "__main__":
    for case in json.loads(sys.argv[1]):
        lower(*case).compile()
