"""SGD on a GPU as CUDA graphs: the host queues an epoch at a time, and waits only at the end.

A `while_loop` would not do, as it reads its condition back to the host after every step.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from samefit_runtime.on_torch.compiler import Function
from samefit_runtime.on_torch.sgd import pack, take_rows

_MAX_STEPS_IN_A_GRAPH = 1000  # Bounds the time to capture one, and the memory of its batches.

Replay = Callable[[], object]


def capture(rehearse: Callable[[], object], work: Callable[[], object]) -> Replay:
    """Record `work` without running it. Nothing may compile or initialise while recording."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        rehearse()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


class GraphedFit:
    """Calling it gives the packed weights after each epoch. `step` is `sgd.step`, compiled.

    A graph reads and writes fixed addresses, so the state and the row numbers live in buffers.
    """

    captures: ClassVar[int] = 0

    def __init__(
        self,
        step: Function,
        start: Sequence[Tensor],
        weight_count: int,
        x: Tensor,
        y: Tensor,
        blocks: list[Tensor],
    ) -> None:
        self._step, self._start, self._weight_count = step, start, weight_count
        self._x, self._y, self._blocks = x, y, blocks
        self._state = [tensor.clone() for tensor in start]
        self._graphs: dict[tuple[int, ...], tuple[Tensor, Replay]] = {}

    def __call__(self) -> Tensor:
        self._keep(self._start)
        path = []
        for epoch in zip(*self._blocks, strict=True):
            for block in epoch:
                for rows in block.split(_MAX_STEPS_IN_A_GRAPH):
                    buffer, replay = self._graph_for(rows)
                    buffer.copy_(rows)
                    replay()
            path.append(pack(self._state[: self._weight_count]))
        return torch.stack(path)

    def _graph_for(self, rows: Tensor) -> tuple[Tensor, Replay]:
        if rows.shape not in self._graphs:
            GraphedFit.captures += 1
            buffer = rows.clone()
            replay = capture(
                lambda: self._descend(buffer[:2]), lambda: self._keep(self._descend(buffer))
            )
            self._graphs[rows.shape] = buffer, replay
        return self._graphs[rows.shape]

    def _descend(self, rows: Tensor) -> Sequence[Tensor]:
        state: Sequence[Tensor] = self._state
        for x, y in zip(take_rows(self._x, rows), take_rows(self._y, rows), strict=True):
            state = self._step(x, y, *state)
        return state

    def _keep(self, state: Sequence[Tensor]) -> None:
        for buffer, tensor in zip(self._state, state, strict=True):
            buffer.copy_(tensor)
