"""Modes that an earlier run found and the last one did not.

A fit keeps only its last run, whose chains may all happen to sit in one mode and so pass. That must not hide that a
chain of an earlier run sat in another.
"""

from collections.abc import Sequence

import arviz_stats as azs
import numpy as np
import xarray as xr
from scipy import special

from bayesirt.errors import listing
from bayesirt.model.design import Design
from bayesirt.model.values import Values
from bayesirt.sampling.diagnostics import parameter_draws
from bayesirt.sampling.relabel import relabel_like

KEPT_DRAWS = 500  # of each chain of an earlier run
# A chain was elsewhere if it lay this many posterior SDs from the last run, and this many of its own standard errors.
_MIN_DISTANCE, _MIN_ERRORS = 0.5, 6.0
# With less it was stuck or slow, which more draws or smaller steps have mended, rather than at home in another mode.
_MIN_ESS = 50
_CANDIDATES = 30


def thinned(values: Values) -> dict[str, np.ndarray]:
    """What is kept of a run for this check."""
    stride = -(-next(iter(values.values())).shape[1] // KEPT_DRAWS)
    return {name: value[:, ::stride].copy() for name, value in values.items()}


def lost_modes(design: Design, earlier: Sequence[Values], last: Values) -> list[str]:
    """A problem for each earlier run that had a chain in a place that the last run's draws do not account for."""
    problems = []
    for number, values in enumerate(earlier, start=1):
        values = relabel_like(design, values, last) if design.classes > 1 else values
        theirs, ours = (dict(_by_label(design, draws)) for draws in (values, last))
        distances = {label: _distance(theirs[label], ours[label]) for label in _furthest(theirs, ours)}
        if apart := sorted((label for label in distances if distances[label]), key=distances.get, reverse=True):  # type: ignore[arg-type]
            where = listing(f"{label} ({distances[label]:.1f} SD)" for label in apart)
            problems.append(
                f"A chain of run {number} sampled another mode than the last run did, away in {where}. The draws "
                "leave that mode out. Simplify the model or tighten those priors, or show that the mode is negligible."
            )
    return problems


def _by_label(design: Design, values: Values) -> list[tuple[str, np.ndarray]]:
    found = parameter_draws(design, values, next(iter(values.values())).shape[:2])
    return [(label, draws[..., at]) for labels, draws in found for at, label in enumerate(labels)]


def _furthest(theirs: dict[str, np.ndarray], ours: dict[str, np.ndarray]) -> list[str]:
    """The parameters on which some earlier chain's median is furthest out in the last run's draws."""

    def extremity(label: str) -> float:
        return max(abs(np.mean(ours[label] < median) - 0.5) for median in np.median(theirs[label], axis=1))

    return sorted(theirs.keys() & ours.keys(), key=lambda label: (-extremity(label), label))[:_CANDIDATES]


def _distance(chains: np.ndarray, last: np.ndarray) -> float:
    """How far the furthest of the chains is, in normal scores of the last run, or 0 if chance could explain it."""
    ordered = np.sort(last, axis=None)
    scores = special.ndtri((np.searchsorted(ordered, chains) + 0.5) / (len(ordered) + 1))
    with np.errstate(all="ignore"):
        ess = azs.ess(xr.DataArray(chains[:, None], dims=("each", "chain", "draw")), method="bulk").to_numpy()
        distance = np.abs(scores.mean(axis=1))
        is_clear = (ess >= _MIN_ESS) & (distance > _MIN_DISTANCE) & (distance * np.sqrt(ess) > _MIN_ERRORS)
    return float(distance[is_clear].max(initial=0))
