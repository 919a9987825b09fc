"""Spend a budget on the cells whose verdicts are still open."""

from collections.abc import Callable, Sequence
from typing import Protocol

from samefit.comparison.speed import Clock


class Undecided(Protocol):
    def take_round(self, number: int, seconds_left: float) -> bool:
        """Sample in the present processes. Returns whether the verdict is now final."""


def run_rounds(
    contests: Sequence[Undecided], budget: float, renew_processes: Callable[[], None], clock: Clock
) -> None:
    """Every cell has the first round, whatever the budget, as its answer must be checked.

    A round takes all the open cells in turn, so that they share the cost of starting processes.
    """
    end = clock() + budget
    costs = dict.fromkeys(range(len(contests)), 0.0)
    number = 1
    while costs:
        for position, index in enumerate(waiting := list(costs)):
            began = clock()
            affordable = number == 1 or began + costs[index] <= end
            share = (end - began) / (len(waiting) - position)
            if not affordable or contests[index].take_round(number, share):
                del costs[index]
            else:
                costs[index] = clock() - began
        renew_processes()
        number += 1
