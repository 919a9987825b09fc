"""Keras's `model.fit` at its best settings: XLA, and a whole epoch for each call of the graph."""

import tensorflow as tf

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.problem import Problem
from samefit_keras.sgd import StockTrainer


class CompiledFit(Backend):
    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        recipe = problem.recipe
        with tf.device("/cpu:0"):
            steps = -(-cell.rows // recipe.batch_size)
            trainer = StockTrainer(
                problem.hypothesis, recipe, jit_compile=True, steps_per_execution=steps
            )
            data = tf.constant(problem.x, "float32"), tf.constant(problem.y)

        def fit() -> Outcome:
            with tf.device("/cpu:0"):
                return Outcome(trainer.fit(problem.weights, *data, problem.order), "cpu")

        return fit
