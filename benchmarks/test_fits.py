"""`pytest benchmarks/`: the asv suite's cells and checks, under pytest-benchmark."""

from dataclasses import asdict
from itertools import product

import pytest

from benchmarks.asv_suite.fits import PARAMETERS
from samefit.engine.sampler import Sampler
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.errors import NotApplicableError

# Cells that share a problem run together.
ORDER = ("study", "method", "impl", "device")


@pytest.fixture(scope="module")
def session():
    with Session() as session:
        yield session


@pytest.fixture(scope="module")
def tasks():
    chosen = select(PARAMETERS["study"]).tasks
    return {tuple(getattr(task.cell, name) for name in ORDER): task for task in chosen}


@pytest.mark.parametrize(ORDER, list(product(*(PARAMETERS[name] for name in ORDER))))
def test_fit(benchmark, session, tasks, study, method, impl, device):
    if (study, method, impl, device) not in tasks:
        pytest.skip(f"{impl} has no {device}")
    try:
        sampler = Sampler(session, tasks[study, method, impl, device])
    except NotApplicableError as reason:
        pytest.skip(str(reason))
    benchmark.group = f"{study} {method}"
    with sampler:
        with sampler.watching():
            benchmark.pedantic(sampler.sample, rounds=10)
        evidence = sampler.finish().evidence
    benchmark.extra_info |= {"evidence": asdict(evidence), "warnings": evidence.warnings}
