"""NumPyro's NUTS with a dense mass matrix, its chains in parallel, compiled once.

A cell's implementation name gives its warm-up and its dtype.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from numpyro.infer.hmc import hmc

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.posterior import CHAINS
from samefit.problem import Problem


class Nuts(Backend):
    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        warm_up, dtype = re.search(r"(\d+) warm-up, (\w+)", cell.impl).groups()
        precision = jnp.asarray(len(problem.y) * problem.penalty, dtype)

        def chain(key, by_feature, y):
            def potential(weights):
                logits = weights[0] + (weights[1:, None] * by_feature).sum(axis=0)
                likelihood = distributions.BernoulliLogits(logits).log_prob(y).sum()
                return weights @ precision @ weights / 2 - likelihood

            begin, step = hmc(potential, algo="NUTS")
            key, for_start = jax.random.split(key)
            start = 0.1 * jax.random.normal(for_start, (len(precision),), dtype)
            state = begin(start, int(warm_up), dense_mass=True, rng_key=key)

            def draw(state, _):
                state = step(state)
                return state, (state.z, state.diverging)

            _, found = jax.lax.scan(draw, state, length=int(warm_up) + problem.draws)
            return [it[-problem.draws :] for it in found]

        chains = jax.pmap(chain, in_axes=(0, None, None))
        data = jnp.asarray(problem.x.T, dtype), jnp.asarray(problem.y, dtype)
        keys = jax.random.split(jax.random.PRNGKey(problem.seed), CHAINS)

        def fit() -> Outcome:
            draws, diverged = map(np.asarray, chains(keys, *data))
            packed = draws.reshape(-1, len(precision))[:, np.argsort(problem.hypothesis.identified)]
            return Outcome(packed.astype(float), "cpu", divergences=int(diverged.sum()))

        return fit
