"""The causes that `diff` can name. Each is one entry: its theories, and its usual mends.

`diagnosis` names one only if the reference, altered as a theory says, reproduces the side.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import cos, pi

import numpy as np
from scipy.special import expit, softmax

from samefit.divergence import precision
from samefit.divergence.altered import Altered, Change, Theory, exactly
from samefit.divergence.window import Window
from samefit.hypothesis import Array, Hypothesis, pack
from samefit.reference.network import residuals
from samefit.study import EPSILON_PLACES

Theories = Callable[[Window], Iterator[Theory]]


@dataclass(frozen=True)
class Cause:
    theories: Theories
    mends: dict[str, str]

    def mend(self, packages: list[str]) -> str:
        """Keras comes first, since it imports another framework."""
        usual = (
            self.mends[it]
            for it in ("keras", "torch", "jax")
            if it in packages and it in self.mends
        )
        return " ".join([self.mends["any"], next(usual, "")]).strip()


CAUSES: dict[str, Cause] = {}
UNLISTED = "unlisted"


def cause(name: str, mend: str, **by_framework: str) -> Callable[[Theories], Theories]:
    def register(theories: Theories) -> Theories:
        CAUSES[name] = Cause(theories, {"any": mend, **by_framework})
        return theories

    return register


def _decades(low: int, high: int, times: float = 1.0) -> list[tuple[float, ...]]:
    return [(times * 10.0**power,) for power in range(low, high + 1)]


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
        lambda rate: f"learning rate {_beside(rate, right)}, not {right:g}",
        lambda rate: Change(rate=lambda step: rate),
        _decades(-2, 2, right),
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
                f"{_beside(rate * shape(step, speed), right)} at step {step:,}"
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
    return np.exp(-speed * ((step - 1) // period))


def _beside(found: float, right: float) -> str:
    """Three digits, and as many more as it takes to show how it differs."""
    shared = -np.log10(abs(found / right - 1) + 1e-6) if right else 0
    return f"{found:.{3 + int(max(0, shared))}g}"


@cause(
    "sum-not-mean",
    "Divide the loss by the number of rows in each batch.",
    torch='Leave the loss at reduction="mean".',
    keras='Leave the loss at reduction="sum_over_batch_size".',
    jax="optax's losses give one value for each row: take .mean().",
)
def _sum_not_mean(window: Window) -> Iterator[Theory]:
    size = window.problem.recipe.batch_size
    yield exactly(
        "the loss is summed over the batch, not averaged",
        gradient=lambda gradient, at: gradient * at.batch_rows,
    )
    yield exactly(
        f"the loss is summed and divided by {size:,}, even for a short batch",
        gradient=lambda gradient, at: gradient * at.batch_rows / size,
    )


@cause(
    "batch-order",
    "Take one step on each of problem.batches, in turn.",
    torch="Give a DataLoader batch_sampler=problem.batches, not shuffle=True.",
    keras="model.fit shuffles unless it is given shuffle=False.",
    jax="Do not permute the rows with a key of your own.",
)
def _batch_order(window: Window) -> Iterator[Theory]:
    problem, length = window.problem, window.problem.steps_per_epoch
    unshuffled = replace(problem, order=np.sort(problem.order[:1]))
    for words, rows in {
        "it takes the rows unshuffled": lambda step: unshuffled.rows_of((step - 1) % length + 1),
        "it repeats the first epoch's order": lambda step: problem.rows_of((step - 1) % length + 1),
        "it repeats the first batch": lambda step: problem.rows_of(1),
    }.items():
        yield exactly(words, rows=rows)


@cause(
    "dropped-batch",
    "Take a step on every one of problem.batches, a short one too.",
    torch="Leave a DataLoader at drop_last=False.",
    keras="Check steps_per_epoch, and drop_remainder in a tf.data pipeline.",
    jax="lax.scan needs batches of one size, so take the short one's step after it.",
)
def _dropped_batch(window: Window) -> Iterator[Theory]:
    problem = window.problem
    idle = [
        step
        for start, before, end, after in window.stretches()
        if np.array_equal(before, after)
        for step in range(start + 1, end + 1)
    ]
    if idle and not _has_stopped(window):
        short = " (a short batch)" * (len(problem.rows_of(idle[0])) < problem.recipe.batch_size)
        more = f", and {len(idle) - 1} more by step {idle[-1]:,}" * (len(idle) > 1)
        yield exactly(
            f"it leaves out batch {idle[0]:,}{short}{more}",
            rows=lambda step: None if step in idle else problem.rows_of(step),
        )
    yield exactly(
        "it leaves out the last of the batches that it is given",
        rows=lambda step: problem.rows_of(step - 1) if step > window.anchor + 1 else None,
    )


def _has_stopped(window: Window) -> bool:
    """Whether no weight moves at all, even from the very start and over two epochs."""
    problem, start = window.problem, window.problem.start
    if not all(np.array_equal(start, weights) for weights in window.seen.values()):
        return False
    later = window.trace.seen_after(min(problem.steps, 2 * problem.steps_per_epoch))
    return later is not None and np.array_equal(start, later)


@cause(
    "initial-weights",
    "Start from problem.weights.",
    torch="nn.Linear draws its own, and holds each W transposed: copy W.T and the bias into it.",
    keras="Call model.set_weights(problem.weights) once the model is built.",
    jax="Use them as the parameters, not what model.init returns.",
)
def _initial_weights(window: Window) -> Iterator[Theory]:
    problem = window.problem
    start = None if window.anchor else starting_weights(window)
    if start is not None and not np.array_equal(start, problem.start):
        worst = int(np.abs(start - problem.start).argmax())
        found = _beside(start[worst], problem.start[worst])
        name = problem.hypothesis.name_of(worst)
        yield exactly(
            f"it starts with {name} = {found}, not {problem.start[worst]:.6g}", start=start
        )


def starting_weights(window: Window) -> Array | None:
    """What the side gives for no batch, or failing that, for a rate of zero."""
    if (start := window.trace.seen_after(0)) is not None:
        return start
    recipe = replace(window.problem.recipe, learning_rate=0.0)
    with window.trace.on(replace(window.problem, recipe=recipe)) as still:
        return still.seen_after(1)


@cause(
    "stale-gradient",
    "Start each step's gradient from zero.",
    torch="Call optimizer.zero_grad() before each backward().",
)
def _stale_gradient(window: Window) -> Iterator[Theory]:
    yield exactly(
        "the gradient is never zeroed, so each step adds to all those before it",
        gradient=lambda gradient, at: gradient + at.last_gradient,
    )


@cause(
    "double-activation",
    "Give the loss the last layer's raw output.",
    torch="BCEWithLogitsLoss and CrossEntropyLoss apply the sigmoid or softmax themselves.",
    keras="With from_logits=True, the last Dense layer takes no activation.",
    jax="optax's cross-entropies apply the sigmoid or softmax themselves.",
)
def _double_activation(window: Window) -> Iterator[Theory]:
    def after_sigmoid(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        chances = expit(logits)
        return residuals(hypothesis, chances, y) * chances * (1 - chances)

    def after_softmax(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        chances = softmax(logits, axis=0)
        outer = residuals(hypothesis, chances, y)
        return chances * (outer - (chances * outer).sum(axis=0))

    yield exactly("a sigmoid comes before a loss that takes logits", loss=after_sigmoid)
    if window.problem.hypothesis.likelihood == "categorical":
        yield exactly("a softmax comes before a loss that takes logits", loss=after_softmax)


@cause(
    "broadcast",
    "Give the outputs and the labels one shape, as with logits[:, 0] or y[:, None].",
    jax='jax.numpy_rank_promotion("raise") turns this into an error.',
)
def _broadcast(window: Window) -> Iterator[Theory]:
    def against_every_label(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        labels = np.unique(y)
        each = [residuals(hypothesis, logits, np.full_like(y, label)) for label in labels]
        return np.average(each, axis=0, weights=np.bincount(y)[labels])

    words = "shapes (n, 1) and (n,) broadcast to (n, n), so each row meets every row's label"

    def against_the_mean(hypothesis: Hypothesis, outputs: Array, y: Array) -> Array:
        return residuals(hypothesis, outputs, np.broadcast_to(y.mean(axis=0), y.shape))

    loss = against_every_label if window.problem.hypothesis.classes else against_the_mean
    yield exactly(words, loss=loss)
    yield exactly(words, loss=loss, gradient=lambda g, at: g * at.batch_rows)


@cause(
    "frozen-weights",
    "Update every array, at every step.",
    torch="Check requires_grad and detach(), that the optimiser has all the parameters, and that "
    "step() comes before zero_grad().",
    keras="Check each layer's `trainable`, and which variables the optimiser is given.",
    jax="Check for stop_gradient, an optax mask, or an update that is not kept.",
)
def _frozen_weights(window: Window) -> Iterator[Theory]:
    hypothesis, start = window.problem.hypothesis, window.first.weights
    frozen = np.all([weights == start for weights in window.seen.values()], axis=0)
    if frozen.any() and (not frozen.all() or _has_stopped(window)):
        names = [
            name if part.all() else f"part of {name}"
            for name, part in zip(hypothesis.array_names, hypothesis.unpack(frozen), strict=True)
            if part.any()
        ]
        yield exactly(
            f"it does not update {', '.join(names)}",
            weights=lambda before, after: np.where(frozen, before, after),
        )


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
            recipe=unpenalised, gradient=lambda g, at: g + decay * at.weights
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
                f"{style} of {_beside(size, recipe.l2)} {scope}, where the recipe has {asked}"
            ),
            lambda size: styles[style](size * (kernels | biases)),
            _decades(-5, 0),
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
    # A limit above every gradient has no slope to follow, so the guesses lie just below them.
    plain, sizes = Altered(window.first, Change()), set()
    for step in window.seen:
        plain.advance_to(step)
        parts = [plain.last_gradient, *problem.hypothesis.unpack(plain.last_gradient)]
        sizes |= {float(np.linalg.norm(part)) for part in parts[:3]} | {np.abs(parts[0]).max()}
    guesses = [(0.999 * size,) for size in sorted(sizes) if size] + _decades(-4, -1)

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
    if recipe.optimizer == "adam":
        yield Theory(
            lambda beta: f"Adam's β1 is {_beside(beta, recipe.beta1)}, not {recipe.beta1:g}",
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

    def moving(style: str) -> Theory:
        return Theory(
            lambda size: f"{style} {_beside(size, recipe.momentum)}, where {asked}",
            styles[style],
            guesses,
        )

    yield from map(moving, styles)
    if recipe.momentum:
        yield exactly(f"no momentum, where {asked}", recipe={"optimizer": "sgd"})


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
        yield Theory(
            lambda size: (
                f"ε is {_beside(size, recipe.epsilon)}, not {recipe.epsilon:g}"
                + f", and {where}" * bool(where)
            ),
            lambda size: Change(recipe={"epsilon": size, "epsilon_place": place}),
            _decades(-9, 0),
        )

    if recipe.is_adaptive:
        for place in EPSILON_PLACES:
            if place != "uncorrected" or recipe.optimizer == "adam":
                yield from placed(place)


@cause(
    UNLISTED,
    "Make one optimiser, as problem.recipe says, before the loop.",
    torch="RMSprop calls rho alpha, and its default is 0.99.",
)
def _unlisted(window: Window) -> Iterator[Theory]:
    """These are described but get no name. They keep a listed cause from standing in for them."""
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
        name = "beta2" if recipe.optimizer == "adam" else "rho"
        right = getattr(recipe, name)
        yield Theory(
            lambda gap: f"{name} is {_beside(1 - gap, right)}, not {right:g}",
            lambda gap: Change(recipe={name: 1 - gap}),
            _decades(-4, -1),
        )


@cause(
    "precision",
    "Compute in the dtype of problem.x throughout.",
    torch='Remove autocast and half(), and call torch.set_float32_matmul_precision("highest").',
    keras="Remove the mixed-precision policy, and switch off TensorFlow's "
    "tensor_float_32_execution.",
    jax="Remove casts to 16 bits, and set JAX_DEFAULT_MATMUL_PRECISION=highest.",
)
def _precision(window: Window) -> Iterator[Theory]:
    for name, place, change in precision.emulations(window.trace.dtype):
        yield exactly(f"it rounds {place} to {name}", **vars(change))


@cause(
    "nondeterministic",
    "Draw nothing at random, and keep no state from one call to the next.",
    torch="Check for dropout, shuffle=True and a model that is never loaded; on a GPU, "
    "use_deterministic_algorithms(True).",
    keras="Check for dropout, model.fit's shuffle=True and a model that is never loaded; on a GPU, "
    "enable_op_determinism().",
    jax="On a GPU, set XLA_FLAGS=--xla_gpu_deterministic_ops=true.",
)
def _nondeterministic(window: Window) -> Iterator[Theory]:
    """No replay can reproduce it, so `diagnosis` calls the side twice."""
    yield from ()
