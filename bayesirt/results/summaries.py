"""Summaries of draws."""

import numpy as np
import pandas as pd
from arviz_base import rcParams

from bayesirt.errors import ModelError


def level(ci_prob: float | None) -> float:
    """The width of intervals: as given, else ArviZ's setting."""
    if ci_prob is not None and not 0 < ci_prob < 1:
        raise ModelError(f"ci_prob must lie between 0 and 1, such as 0.95, not {ci_prob!r}.")
    return float(rcParams["stats.ci_prob"] if ci_prob is None else ci_prob)


def interval(draws: np.ndarray, ci_prob: float, weights: np.ndarray | None = None) -> np.ndarray:
    """The equal-tailed interval over the first axis."""
    ends = [(1 - ci_prob) / 2, (1 + ci_prob) / 2]
    return np.quantile(draws, ends, axis=0, method="linear" if weights is None else "inverted_cdf", weights=weights)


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
