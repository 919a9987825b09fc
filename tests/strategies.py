import numpy as np
from hypothesis import strategies as st

from samefit.hypothesis import Hypothesis, Layer
from samefit.study import Data


@st.composite
def networks(draw, max_hidden_layers=2):
    """A hypothesis of any shape, with weights and 60 rows."""
    hidden = draw(st.lists(st.integers(1, 3), max_size=max_hidden_layers))
    outputs = draw(st.integers(1, 4))
    hypothesis = Hypothesis(
        draw(st.integers(1, 3)),
        (*(Layer(units, "tanh") for units in hidden), Layer(outputs)),
        "bernoulli" if outputs == 1 else "categorical",
    )
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = random.normal(size=(60, hypothesis.features))
    data = Data(x, random.integers(max(outputs, 2), size=60))
    return hypothesis, random.normal(size=hypothesis.size), data
