"""The numbers that R's default generator gives after `set.seed`, so that R can check our fits."""

import numpy as np

from samefit.hypothesis import Array

_SCRAMBLING_ROUNDS = 50
_KEY_WORDS = 624
_WORD_TO_UNIFORM = 2.3283064365386963e-10


class RStream:
    def __init__(self, seed: int) -> None:
        words = [seed]
        # R fills one word more than the key, and then overwrites the first with the position.
        for _ in range(_SCRAMBLING_ROUNDS + 1 + _KEY_WORDS):
            words.append((69069 * words[-1] + 1) % 2**32)
        self._bits = np.random.MT19937()
        self._bits.state = {
            "bit_generator": "MT19937",
            "state": {"key": np.array(words[-_KEY_WORDS:], np.uint32), "pos": _KEY_WORDS},
        }

    def uniform(self, count: int, low: float = 0.0, high: float = 1.0) -> Array:
        """`runif(count, low, high)`"""
        return low + (high - low) * (self._bits.random_raw(count) * _WORD_TO_UNIFORM)

    def skip(self, count: int) -> None:
        self._bits.random_raw(count, output=False)

    def bernoulli(self, chances: Array) -> Array:
        """`rbinom(length(chances), 1, chances)`, which draws the rarer outcome."""
        rarer_happened = self.uniform(len(chances)) >= 1 - np.minimum(chances, 1 - chances)
        return (rarer_happened != (chances > 0.5)).astype(np.int32)
