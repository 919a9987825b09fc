"""A pass over the rows, a block at a time, shared among threads.

The blocks and the order of their sum follow from the shape alone, so threads change no digit.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce

import numpy as np
from threadpoolctl import ThreadpoolController

from samefit.tables.arrays import Array, blocks

Terms = tuple[Array, ...]

_BLAS = ThreadpoolController().select(user_api="blas")
_MIN_VALUES_TO_SHARE = 500_000
_WIDTH_FOR_BLAS_THREADS = 200
# Smaller blocks would spend their time handing over Python's lock.
_SHARED_BLOCK_VALUES, _MAX_SHARED_BLOCK_ROWS = 640_000, 40_000
_SHARES = 8

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def threads_for(width: int) -> Iterator[None]:
    """As many as BLAS may use, and in place of its own, which gain nothing on narrow products."""
    if width >= _WIDTH_FOR_BLAS_THREADS:
        yield
        return
    count = min((it["num_threads"] for it in _BLAS.info()), default=1)
    quiet = partial(np.seterr, **np.geterr())
    with _BLAS.limit(limits=1), ThreadPoolExecutor(max(1, count - 1), initializer=quiet) as pool:
        token = _pool.set(pool if count > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)


def summed(of_block: Callable[[slice], Terms], rows: int, width: int) -> Terms:
    if rows * width < _MIN_VALUES_TO_SHARE or width >= _WIDTH_FOR_BLAS_THREADS:
        return _sum(map(of_block, blocks(rows, width)))
    size = min(_SHARED_BLOCK_VALUES // width, _MAX_SHARED_BLOCK_ROWS)
    each = -(-rows // (size * _SHARES))
    count = each * _SHARES

    def of_share(first: int) -> Terms:
        numbers = range(first, first + each)
        return _sum(of_block(slice(rows * it // count, rows * (it + 1) // count)) for it in numbers)

    firsts, pool = range(0, count, each), _pool.get()
    if not pool:
        return _sum(map(of_share, firsts))
    # This thread works too, from the other end, on the shares that none has begun.
    offered = [(first, pool.submit(of_share, first)) for first in firsts]
    done = {first: of_share(first) for first, it in reversed(offered) if it.cancel()}
    return _sum(done[first] if first in done else it.result() for first, it in offered)


def _sum(parts: Iterable[Terms]) -> Terms:
    return reduce(lambda total, part: tuple(map(np.add, total, part)), parts)
