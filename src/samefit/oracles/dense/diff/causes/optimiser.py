"""Faults in how a gradient becomes a step."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from math import cos, pi

import numpy as np

from samefit.hypothesis import Array, pack
from samefit.oracles.dense.diff.altered import Altered, Change, Theory, exactly
from samefit.oracles.dense.diff.causes.catalogue import OTHER_OPTIMISER, beside, cause, decades
from samefit.oracles.dense.diff.window import Window
from samefit.recipe import EPSILON_PLACES


@cause(
    "learning-rate",
    "Use problem.recipe.learning_rate, unscaled, at every step.",
    torch="Pass it as lr=, and remove any lr_scheduler.",
    keras="Pass it as learning_rate=, not a schedule or an optimiser's name, and remove any "
    "callback that sets it.",
    jax="Give optax the number, not a schedule.",
)
def _learning_rate(window: Window) -> Iterator[Theory]:
    right, onset = window.problem.recipe.learning_rate, window.anchor + 1
    yield Theory(
        lambda rate: f"learning rate {beside(rate, right)}, not {right:g}",
        lambda rate: Change(rate=lambda step: rate),
        decades(-2, 2, right),
    )
    schedules: dict[str, Callable[[int, float], float]] = {
        "decays exponentially": lambda step, speed: np.exp(-speed * (step - onset)),
        "decays as 1 / (1 + kt)": lambda step, speed: 1 / (1 + speed * (step - onset)),
        "decays as a power of the step": lambda step, speed: (step / onset) ** -speed,
        "falls linearly": lambda step, speed: max(0, 1 - speed * (step - onset)),
        "rises linearly": lambda step, speed: 1 + speed * (step - onset),
        "follows a cosine": lambda step, speed: (1 + cos(min(pi, speed * (step - 1)))) / 2,
    }
    for period in range(2, 7):
        schedules[f"drops every {period} steps"] = partial(_stairs, period)
    last = max(window.seen)

    def scheduled(name: str, shape: Callable[[int, float], float]) -> Theory:
        def words(rate: float, speed: float) -> str:
            rates = (
                f"{beside(rate * shape(step, speed), right)} at step {step:,}"
                for step in (onset, last)
            )
            return f"the learning rate {name} ({', '.join(rates)}), and should stay at {right:g}"

        return Theory(
            words,
            lambda rate, speed: Change(rate=lambda step: rate * shape(step, speed)),
            list(product([right, right / 100], [1e-5, 1e-3, 0.1, 1])),
        )

    yield from map(scheduled, schedules, schedules.values())


def _stairs(period: int, step: int, speed: float) -> float:
    """Return the factor on the learning rate, for a schedule that drops every `period` steps."""
    return np.exp(-speed * ((step - 1) // period))


@cause(
    "weight-decay",
    "Penalise by problem.recipe.l2 alone, and leave the biases out.",
    torch="weight_decay covers biases too unless they have their own group, and AdamW's default is "
    "0.01.",
    keras="regularizers.L2(k) is an l2 of 2k; check the optimiser's weight_decay too.",
    jax="Check add_decayed_weights and its mask; adamw's default is 1e-4.",
)
def _weight_decay(window: Window) -> Iterator[Theory]:
    recipe, kernels = window.problem.recipe, window.problem.hypothesis.in_kernels
    rate, unpenalised = recipe.learning_rate, {"l2": 0.0}
    styles: dict[str, Callable[[Array], Change]] = {
        "an L2 penalty": lambda decay: Change(
            recipe=unpenalised, gradient=lambda gradient, at: gradient + decay * at.weights
        ),
        "decoupled weight decay": lambda decay: Change(
            recipe=unpenalised, weights=lambda before, after: after - rate * decay * before
        ),
        "weight decay after each step": lambda decay: Change(
            recipe=unpenalised, weights=lambda _, after: after * (1 - rate * decay)
        ),
    }

    def decayed(style: str, biases: bool) -> Theory:
        scope = "on weights and biases" if biases else "on the weights"
        asked = f"an L2 penalty of {recipe.l2:g} on the weights" if recipe.l2 else "none"
        return Theory(
            lambda size: (
                f"{style} of {beside(size, recipe.l2)} {scope}, where the recipe has {asked}"
            ),
            lambda size: styles[style](size * (kernels | biases)),
            decades(-5, 0),
        )

    yield from (decayed(style, biases) for style in styles for biases in (True, False))
    if recipe.l2:
        yield exactly(f"it leaves out the L2 penalty of {recipe.l2:g}", recipe=unpenalised)


@cause(
    "gradient-clipping",
    "Do not clip the gradient.",
    torch="Remove clip_grad_norm_ or clip_grad_value_.",
    keras="Remove the optimiser's clipnorm, global_clipnorm or clipvalue.",
    jax="Remove optax.clip or clip_by_global_norm.",
)
def _gradient_clipping(window: Window) -> Iterator[Theory]:
    problem = window.problem

    def by_norm(gradient: Array, limit: float) -> Array:
        return gradient * limit / max(limit, float(np.linalg.norm(gradient)))

    styles: dict[str, Callable[[Array, float], Array]] = {
        "the gradient's norm": by_norm,
        "each array's gradient norm": lambda gradient, limit: pack(
            [by_norm(part, limit) for part in problem.hypothesis.unpack(gradient)]
        ),
        "each gradient": lambda gradient, limit: gradient.clip(-limit, limit),
    }
    # A limit above every gradient changes nothing, so the solver could not improve on it. The
    # guesses therefore lie just below the gradients' sizes.
    plain, sizes = Altered(window.first, Change()), set()
    for step in window.seen:
        plain.advance_to(step)
        parts = [plain.last_gradient, *problem.hypothesis.unpack(plain.last_gradient)]
        sizes |= {float(np.linalg.norm(part)) for part in parts[:3]} | {np.abs(parts[0]).max()}
    guesses = [(0.999 * size,) for size in sorted(sizes) if size] + decades(-4, -1)

    def clipped(style: str) -> Theory:
        return Theory(
            lambda limit: f"{style} is clipped at {limit:.3g}",
            lambda limit: Change(gradient=lambda gradient, at: styles[style](gradient, limit)),
            guesses,
        )

    yield from map(clipped, styles)


@cause(
    "momentum",
    "Take the momentum from problem.recipe; plain sgd has none.",
    torch="Check momentum=, nesterov= and dampening=, or Adam's betas=.",
    keras="Check momentum= and nesterov=, or Adam's beta_1=.",
    jax="Check momentum= and nesterov=, or adam's b1=.",
)
def _momentum(window: Window) -> Iterator[Theory]:
    recipe, guesses = window.problem.recipe, [(0.01,), (0.5,), (0.9,)]
    if recipe.uses("beta2"):
        yield Theory(
            lambda beta: f"Adam's β1 is {beside(beta, recipe.beta1)}, not {recipe.beta1:g}",
            lambda beta: Change(recipe={"beta1": beta}),
            guesses,
        )
    if recipe.is_adaptive:
        return
    kind = "Nesterov momentum" if recipe.optimizer == "nesterov" else "momentum"
    asked = (
        f"the recipe has {kind} {recipe.momentum:g}" if recipe.momentum else "the recipe has none"
    )
    styles: dict[str, Callable[[float], Change]] = {
        "momentum": lambda size: Change(recipe={"optimizer": "momentum", "momentum": size}),
        "Nesterov momentum": lambda size: Change(
            recipe={"optimizer": "nesterov", "momentum": size}
        ),
        "dampened momentum": lambda size: replace(
            styles["momentum"](size), gradient=lambda gradient, at: gradient * max(1 - size, 0.001)
        ),
    }

    def with_momentum(style: str) -> Theory:
        return Theory(
            lambda size: f"{style} {beside(size, recipe.momentum)}, where {asked}",
            styles[style],
            guesses,
        )

    yield from map(with_momentum, styles)
    if recipe.momentum:
        yield exactly(f"no momentum, where {asked}", recipe={"optimizer": "sgd"})
        yield exactly(
            "dampened momentum, which adds only 1 − μ of each gradient",
            gradient=lambda gradient, at: gradient * (1 - recipe.momentum),
        )


@cause(
    "epsilon",
    "Use problem.recipe.epsilon, added to the root of the mean squared gradient.",
    torch="Pass it as eps=.",
    keras="Keras's default is 1e-7, and no setting moves its place; a smaller epsilon narrows the "
    "gap.",
    jax="Pass it as eps=, and give rmsprop eps_in_sqrt=False.",
)
def _epsilon(window: Window) -> Iterator[Theory]:
    recipe = window.problem.recipe

    def placed(place: str) -> Iterator[Theory]:
        where = "" if place == recipe.epsilon_place else EPSILON_PLACES[place]
        if where:
            yield exactly(where, recipe={"epsilon_place": place})
        and_where = f", and {where}" if where else ""
        yield Theory(
            lambda size: f"ε is {beside(size, recipe.epsilon)}, not {recipe.epsilon:g}{and_where}",
            lambda size: Change(recipe={"epsilon": size, "epsilon_place": place}),
            decades(-9, 0),
        )

    if recipe.is_adaptive:
        for place in EPSILON_PLACES:
            if place != "uncorrected" or recipe.uses("beta2"):
                yield from placed(place)


@cause(
    OTHER_OPTIMISER,
    "Make one optimiser, as problem.recipe says, before the loop.",
    torch="RMSprop calls rho alpha, and its default is 0.99.",
)
def _other_optimiser(window: Window) -> Iterator[Theory]:
    recipe, length = window.problem.recipe, window.problem.steps_per_epoch

    def forgetting(period: int) -> Callable[[Array, Altered], Array]:
        def hook(gradient: Array, at: Altered) -> Array:
            if (at.steps - 1) % period == 0:
                at.mean = at.square = np.zeros_like(gradient)
                at.updates = 0
            return gradient

        return hook

    yield exactly("it steps up the gradient, not down", gradient=lambda gradient, at: -gradient)
    if recipe.has_state:
        yield exactly("the optimiser's state is reset at every epoch", gradient=forgetting(length))
    if recipe.is_adaptive:
        yield exactly("the optimiser's state is reset at every step", gradient=forgetting(1))
        yield exactly(
            f"it takes plain SGD steps, not {recipe.optimizer}'s", recipe={"optimizer": "sgd"}
        )
        name = "beta2" if recipe.uses("beta2") else "rho"
        right = getattr(recipe, name)
        yield Theory(
            lambda gap: f"{name} is {beside(1 - gap, right)}, not {right:g}",
            lambda gap: Change(recipe={name: 1 - gap}),
            decades(-4, -1),
        )
