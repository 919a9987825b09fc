"""Draw from a logistic regression's posterior, with BlackJAX.

Chains run in coordinates where the posterior's mode is 0 and its Hessian there is the identity. If
it is near normal, a quarter turn of Hamiltonian dynamics gives an almost independent draw in a few
steps, and only their size needs tuning. The Metropolis test keeps the draws exact. If they mix
badly or diverge, or the mode is `stock`, NUTS takes over, with BlackJAX's full warm-up.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.base import get_filter_adapt_info_fn
from blackjax.adaptation.step_size import dual_averaging_adaptation

from samefit.cell import Cell
from samefit.contract import Fit, Outcome
from samefit.errors import NotApplicableError
from samefit.hypothesis import Array
from samefit.posterior import CHAINS
from samefit.problem import Problem
from samefit.solver import Expansion, damped_newton
from samefit_jax.log_posterior import Model, expansion, log_density
from samefit_runtime.on_jax.backend import device_of

_TURN = 1.2, 1.9  # A quarter turn is π/2. Jitter keeps any one direction from resonating.
_TUNING_DRAWS, _ACCEPTANCE, _MAX_STEPS = 50, 0.85, 32
_OVERDISPERSION = 1.5  # Of the starts, so that R-hat can tell chains that have not met.
_MAX_AUTOCORRELATION = 0.5
_NUTS_WARM_UP, _NUTS_ACCEPTANCE = 1000, 0.9
# Of the tuned step. Separated rows make a wall, which the warm-up meets too seldom to allow for.
_NUTS_SHARES = 1, 1 / 4, 1 / 16, 1 / 64

# The model, its mode, and a root of the inverse Hessian there.
Whitened = tuple[Model, jax.Array, jax.Array]


def prepare_sampling(problem: Problem, cell: Cell, transfer: Callable[[Array], Any]) -> Fit:
    if cell.dtype != "float64":
        raise NotApplicableError("bayes needs float64, as the Metropolis test subtracts large sums")
    rows = len(problem.y)
    design = np.vstack([np.ones(rows), problem.x.T])
    parts = design, design @ problem.y, problem.trials, rows * np.asarray(problem.penalty)
    model = Model(*(None if it is None else transfer(it) for it in parts))

    def expand(weights: Array) -> Expansion:
        return Expansion._make(np.asarray(it) / rows for it in expansion(model, weights))

    def fit() -> Outcome:
        mode, inverse = damped_newton(
            expand, np.zeros(len(design)), rows=rows, tolerance=0.01, rounding=1e-16
        )
        variances, axes = np.linalg.eigh(inverse / rows)
        root = axes * np.sqrt(np.abs(variances))
        samplers = [partial(_nuts, step_share=it) for it in _NUTS_SHARES]
        for sample in [_quarter_turns] * (cell.mode == "tuned") + samplers:
            positions, diverged = sample((model, mode, root), problem.seed, draws=problem.draws)
            if not int(diverged) and (
                sample is not _quarter_turns or _mixes(np.asarray(positions))
            ):
                break
        draws = (mode + np.asarray(positions) @ root.T).reshape(-1, len(mode))
        packed = draws[:, np.argsort(problem.hypothesis.identified)]
        return Outcome(packed, device_of(positions), divergences=int(diverged))

    return fit


def _mixes(positions: Array) -> bool:
    """Whether successive draws, and their squares, are little correlated."""
    both = np.concatenate([positions, positions**2], axis=-1)
    both -= both.mean(axis=(0, 1))
    return bool(
        (
            (both[:, 1:] * both[:, :-1]).mean(axis=(0, 1))
            < _MAX_AUTOCORRELATION * both.var(axis=(0, 1))
        ).all()
    )


def _begin(
    whitened: Whitened, seed: int
) -> tuple[Callable[[jax.Array], jax.Array], jax.Array, jax.Array]:
    """The density, each chain's start, and a key."""
    model, mode, root = whitened
    key, for_starts = jax.random.split(jax.random.key(seed))
    starts = _OVERDISPERSION * jax.random.normal(for_starts, (CHAINS, len(mode)))
    return lambda position: log_density(model, mode + root @ position), starts, key


@partial(jax.jit, static_argnames="draws")
def _quarter_turns(whitened: Whitened, seed: int, *, draws: int) -> tuple[jax.Array, jax.Array]:
    """Positions, shaped (chains, draws, weights), and how many diverged."""
    density, starts, key = _begin(whitened, seed)
    kernel, unit_mass = blackjax.hmc.build_kernel(), jnp.ones(starts.shape[1])
    begin_tuning, tune, tuned = dual_averaging_adaptation(_ACCEPTANCE)

    def draw(carried: Any, given: tuple[jax.Array, ...]) -> tuple[Any, tuple[jax.Array, ...]]:
        (states, tuning), (keys, turn, is_tuning) = carried, given
        largest = jnp.where(is_tuning, jnp.exp(tuning.log_step_size), tuned(tuning))
        steps = jnp.clip(jnp.ceil(turn / largest), 1, _MAX_STEPS).astype(int)
        size = jnp.minimum(turn / steps, largest)
        states, info = jax.vmap(lambda *chain: kernel(*chain, density, size, unit_mass, steps))(
            keys, states
        )
        retuned = tune(tuning, info.acceptance_rate.mean())
        tuning = jax.tree.map(partial(jnp.where, is_tuning), retuned, tuning)
        return (states, tuning), (states.position, info.is_divergent)

    total, (key, for_turns) = _TUNING_DRAWS + draws, jax.random.split(key)
    schedule = (
        jax.random.split(key, (total, CHAINS)),
        jax.random.uniform(for_turns, (total,), float, *_TURN),
        jnp.arange(total) < _TUNING_DRAWS,
    )
    states = jax.vmap(lambda start: blackjax.hmc.init(start, density))(starts)
    _, (positions, diverged) = jax.lax.scan(draw, (states, begin_tuning(0.5)), schedule)
    return positions[_TUNING_DRAWS:].swapaxes(0, 1), diverged[_TUNING_DRAWS:].sum()


@partial(jax.jit, static_argnames="draws")
def _nuts(
    whitened: Whitened, seed: int, *, draws: int, step_share: float
) -> tuple[jax.Array, jax.Array]:
    density, starts, key = _begin(whitened, seed)
    warm_up = blackjax.window_adaptation(
        blackjax.nuts,
        density,
        is_mass_matrix_diagonal=False,
        target_acceptance_rate=_NUTS_ACCEPTANCE,
        adaptation_info_fn=get_filter_adapt_info_fn(),
    )

    def chain(given: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        keys, start = given
        (state, parameters), _ = warm_up.run(keys[0], start, _NUTS_WARM_UP)
        parameters["step_size"] *= step_share

        def draw(state: Any, key: jax.Array) -> tuple[Any, tuple[jax.Array, jax.Array]]:
            state, info = blackjax.nuts(density, **parameters).step(key, state)
            return state, (state.position, info.is_divergent)

        return jax.lax.scan(draw, state, keys[1:])[1]

    positions, diverged = jax.lax.map(chain, (jax.random.split(key, (CHAINS, draws + 1)), starts))
    return positions, diverged.sum()
