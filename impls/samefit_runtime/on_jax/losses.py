"""A faster derivative for any library's binary cross-entropy."""

from collections.abc import Callable

import jax

ByRow = Callable[[jax.Array, jax.Array], jax.Array]


def with_sigmoid_derivative(loss: ByRow) -> ByRow:
    """For `loss(logits, labels)`, each (rows,).

    Differentiating its formula costs several exponentials and logarithms a row; this costs one.
    """
    tuned = jax.custom_jvp(lambda logits, labels: loss(logits, labels))
    tuned.defjvps(
        lambda tangent, _, logits, labels: (jax.nn.sigmoid(logits) - labels) * tangent, None
    )
    return tuned
