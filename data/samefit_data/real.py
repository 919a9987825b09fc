"""Studies of real tables. tables/README.md has their sources."""

import csv
from dataclasses import replace
from importlib.resources import files

import numpy as np

from samefit.hypothesis import Hypothesis, Layer
from samefit.study import Data, Published, Recipe, Study, table_drawer

_SCORES = (
    "clump_thickness", "size_uniformity", "shape_uniformity", "marginal_adhesion", "cell_size",
    "bare_nuclei", "bland_chromatin", "normal_nucleoli", "mitoses",
)  # fmt: skip
_COMPLETE_ROWS, _KERAS_ROWS = 683, 478
_BIOPSY_CREDIT = (
    "Data: Dr W. H. Wolberg, University of Wisconsin Hospitals; Wolberg and Mangasarian (1990)."
)


def _read(name: str, features: tuple[str, ...], response: str, classes: tuple[str, ...]) -> Data:
    """The complete rows of these classes."""
    lines = (files("samefit_data") / "tables" / name).read_text(encoding="utf-8").splitlines()
    rows = [
        row
        for row in csv.DictReader(lines)
        if row[response] in classes and all(row[it] not in ("", "NA") for it in features)
    ]
    x = np.array([[row[it] for it in features] for row in rows], float)
    return Data(x, np.array([classes.index(row[response]) for row in rows], np.int32))


def _biopsy() -> Data:
    return _read("biopsy.csv", _SCORES, "class", ("benign", "malignant"))


def _biopsy_split() -> tuple[Data, Data]:
    x, y = _biopsy()
    x = np.column_stack([np.ones(len(y)), x])
    return Data(x[:_KERAS_ROWS], y[:_KERAS_ROWS]), Data(x[_KERAS_ROWS:], y[_KERAS_ROWS:])


def _iris() -> Data:
    return _read("iris.csv", ("Petal.Width",), "Species", ("versicolor", "virginica"))


BIOPSY = Study(
    summary="One sigmoid unit on nine scores of 683 breast biopsies: is the tumour malignant?",
    hypothesis=Hypothesis(len(_SCORES), (Layer(1),), "bernoulli"),
    recipe=Recipe(learning_rate=0.01, batch_size=20, epochs=100),
    draw=table_drawer(lambda: (_biopsy(), _biopsy())),
    terms=("bias", *_SCORES),
    truth=None,
    seed=1,
    rows=_COMPLETE_ROWS,
    is_table=True,
    remark=_BIOPSY_CREDIT,
)

BIOPSY_KERAS = replace(
    BIOPSY,
    summary="biopsy as a published Keras run had it: the last 30% held out, and a column of ones",
    hypothesis=Hypothesis(len(_SCORES) + 1, (Layer(1),), "bernoulli"),
    draw=table_drawer(_biopsy_split),
    terms=("bias", "ones", *_SCORES),
    rows=_KERAS_ROWS,
    methods=("sgd",),
    remark="That unseeded run had an accuracy of 0.9477 on these rows, and 0.9951 on the 205 "
    "further ones. The ones repeat the bias, and the recipe stops far from the optimum. "
    + _BIOPSY_CREDIT,
)

BIOPSY_683 = replace(
    BIOPSY,
    summary="biopsy as a published Bayesian fit had it: each 0 or 1 a count out of 683 trials",
    methods=("bayes",),
    trials=_COMPLETE_ROWS,
    published=(
        Published(
            "5,000 draws of that model",
            (
                -10.00825,
                0.12156,
                0.0568,
                0.02538,
                0.01947,
                0.02885,
                0.12853,
                0.0381,
                0.04888,
                -0.02137,
            ),
        ),
    ),
    remark="This model is a mistake. Each row is one biopsy, so it has one trial; 683 is the "
    "number of rows. As written, even a malignant tumour counts as 1 success in 683, so no "
    "probability can rise much above 1/683. To stay under that ceiling the slopes flatten, and "
    "the odds ratios shrink toward 1. The study biopsy has the right model. " + _BIOPSY_CREDIT,
)

IRIS = Study(
    summary="One sigmoid unit on the petal widths of 100 irises: virginica or versicolor?",
    hypothesis=Hypothesis(1, (Layer(1),), "bernoulli"),
    recipe=Recipe(learning_rate=0.5, batch_size=20, epochs=200),
    draw=table_drawer(lambda: (_iris(), _iris())),
    terms=("bias", "Petal.Width"),
    truth=None,
    seed=1,
    rows=100,
    is_table=True,
    remark="Data: collected by Anderson (1935), and published by Fisher (1936).",
)
