"""Save a posterior's draws as netCDF, which `arviz.from_netcdf` opens."""

from collections.abc import Sequence
from pathlib import Path

from samefit.errors import UsageError
from samefit.hypothesis import Array
from samefit.records import store


def draws_file(name: str, methods: Sequence[str]) -> Path:
    """Return the path for `--draws`, once it is known that draws can be saved there.

    Call this before sampling, so that a bad name or a missing package wastes no work.

    Raises:
        UsageError: If "bayes" is not among `methods`, or the file is not a writable .nc file.
    """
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
    """Write draws of shape (terms, chains, draws) to a netCDF file's `posterior` group."""
    import xarray

    _, chains, count = draws.shape
    posterior = xarray.Dataset(
        {"coefficient": (("chain", "draw", "term"), draws.transpose(1, 2, 0))},
        {"chain": range(chains), "draw": range(count), "term": list(terms)},
    )
    store.write_atomically(file, bytes(posterior.to_netcdf(group="posterior", engine="h5netcdf")))
