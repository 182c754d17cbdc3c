"""Handling draws: flattening, thinning, chunking and summarising."""

import sys
import time
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from arviz_base import rcParams
from rich.console import Console
from rich.progress import track

from bayesirt.design.variables import Effects
from bayesirt.errors import ModelError
from bayesirt.predictors import Values

# Numbers that one array of a chunk may hold. A calculation keeps about ten such arrays.
CHUNK = 4_000_000
_PATIENCE = 3.0  # seconds before a calculation shows its progress


def flattened(values: Values, at_most: int | None = None) -> dict[str, np.ndarray]:
    """Values ``[chain, draw, ...]`` as ``[sample, ...]``, evenly thinned within chains if asked."""
    chains, draws = next(iter(values.values())).shape[:2]
    stride = 1 if at_most is None else -(-chains * draws // at_most)
    return {name: value[:, ::stride].reshape(-1, *value.shape[2:]) for name, value in values.items()}


def count(values: Values) -> int:
    """The number of samples in flattened values."""
    return len(next(iter(values.values())))


def taken(values: Values, samples: slice | np.ndarray) -> dict[str, np.ndarray]:
    return {name: value[samples] for name, value in values.items()}


def slices(length: int, width: int, limit: int = CHUNK) -> list[slice]:
    """Cut `length` rows of `width` numbers into chunks."""
    step = max(limit // max(width, 1), 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def with_progress[T](steps: Sequence[T], description: str) -> Iterator[T]:
    """The steps, with a progress bar once they have proved slow and someone is watching."""
    start = time.monotonic()
    for done, step in enumerate(steps):
        if time.monotonic() - start > _PATIENCE and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            yield from track(steps[done:], description, console=Console(stderr=True), transient=True)
            return
        yield step


def level(ci_prob: float | None) -> float:
    """The width of intervals: as given, else ArviZ's setting."""
    if ci_prob is not None and not 0 < ci_prob < 1:
        raise ModelError(f"ci_prob must lie between 0 and 1, such as 0.95, not {ci_prob!r}.")
    return float(rcParams["stats.ci_prob"] if ci_prob is None else ci_prob)


def interval(draws: np.ndarray, ci_prob: float) -> np.ndarray:
    """The equal-tailed interval over the first axis."""
    return np.quantile(draws, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)


def describe(draws: np.ndarray, ci_prob: float, name: str | None = None, median: bool = False) -> pd.DataFrame:
    """Mean, SD and interval of each column of ``[sample, column]``, under `name` if there is one."""
    lower, upper = interval(draws, ci_prob)
    # About the first draw, so that a fixed parameter comes back exactly as it was given.
    centred = draws - draws[0]
    centre = np.median(draws, axis=0) if median else draws[0] + centred.mean(axis=0)
    table = pd.DataFrame(
        {
            "mean": centre,
            "sd": centred.std(axis=0, ddof=min(1, len(draws) - 1)),
            "lower": lower,
            "upper": upper,
        }
    )
    return table if name is None else table.set_axis([name, f"{name}_sd", f"{name}_lower", f"{name}_upper"], axis=1)


def labelled(table: pd.DataFrame, ci_prob: float) -> pd.DataFrame:
    """The table, remembering how wide its intervals are."""
    table.attrs["ci_prob"] = ci_prob
    return table


def effect_sds(effects: Effects, values: Values) -> np.ndarray:
    """An effect's SDs, ``[..., class, term]``, whether estimated or fixed."""
    lead = next(iter(values.values())).shape[:-2]
    return (
        values[effects.sd_name]
        if effects.sd_name in values
        else np.broadcast_to(np.array(effects.sds, float), (*lead, 1, effects.width))
    )


def effect_factor(effects: Effects, values: Values) -> np.ndarray:
    """The Cholesky factor of an effect's covariance, ``[..., class, term, term]``."""
    sds, correlation = effect_sds(effects, values), np.eye(effects.width)
    if effects.correlation is not None:
        pairs = values[effects.cor_name]
        correlation = np.tile(correlation, (*pairs.shape[:-1], 1, 1))
        rows, columns = np.tril_indices(effects.width, -1)
        correlation[..., rows, columns] = correlation[..., columns, rows] = pairs
    return sds[..., None] * np.linalg.cholesky(correlation)


def from_standard(effects: Effects, values: Values, standard: np.ndarray) -> np.ndarray:
    """Effects ``[..., class, element]`` from standard normals ``[..., class, level, term]``."""
    scaled = standard @ np.swapaxes(effect_factor(effects, values), -1, -2)
    return scaled.reshape(*scaled.shape[:-2], -1)
