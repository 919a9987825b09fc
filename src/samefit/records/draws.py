"""Save a posterior's draws as netCDF, which `arviz.from_netcdf` opens."""

from collections.abc import Sequence
from pathlib import Path

from samefit.errors import UsageError
from samefit.hypothesis import Array
from samefit.records import store


def draws_file(name: str, methods: Sequence[str]) -> Path:
    """Checked before any sampling, so that none is wasted."""
    import h5netcdf  # noqa: F401
    import xarray  # noqa: F401

    if "bayes" not in methods:
        raise UsageError("--draws is for --method bayes.")
    if Path(name).suffix != ".nc":
        raise UsageError(
            f"draws are saved as netCDF, so the file's name should end in .nc, unlike {name}."
        )
    return store.output_file(name)


def save_draws(file: Path, draws: Array, terms: Sequence[str]) -> None:
    """`draws` is (terms, chains, draws)."""
    import xarray

    _, chains, count = draws.shape
    posterior = xarray.Dataset(
        {"coefficient": (("chain", "draw", "term"), draws.transpose(1, 2, 0))},
        {"chain": range(chains), "draw": range(count), "term": list(terms)},
    )
    store.write_atomically(file, bytes(posterior.to_netcdf(group="posterior", engine="h5netcdf")))
