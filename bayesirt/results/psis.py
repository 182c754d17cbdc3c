"""Pareto-smoothed importance sampling for leaving out one unit (Vehtari and others, 2024), for many units at once.

These are ArviZ's numbers, and are tested against it. It takes one unit at a time, which is slow for responses.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

# The estimate of k is drawn towards this value, as if by so many more draws.
_PRIOR_K, _PRIOR_DRAWS = 0.5, 10
MIN_TAIL = 5


class LeftOut(NamedTuple):
    """For each unit."""

    elpd: np.ndarray
    in_sample: np.ndarray  # the same without leaving it out
    pareto_k: np.ndarray  # NaN where the tail has too many ties to be fitted
    log_weights: np.ndarray  # [unit, sample]


def tail_length(n_samples: int) -> int:
    """For independent draws. Those of a passing fit nearly are."""
    return int(min(n_samples / 5, 3 * np.sqrt(n_samples)))


def _fitted_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and the scale ``[unit, 1]`` of sorted rows, by the method of Zhang and Stephens (2009)."""
    n = excess.shape[1]
    quartile, n_rates = excess[:, [int(n / 4 - 0.5)]], 30 + int(np.sqrt(n))
    rates = 1 / excess[:, -1:] + (1 - np.sqrt(n_rates / (np.arange(n_rates) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[..., None] * excess[:, None]).mean(axis=2)
    evidence = special.softmax(n * (np.log(-rates / shapes) - shapes - 1), axis=1)
    rate = (evidence * rates).sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
    shrunk = np.nan_to_num((n * shape + _PRIOR_DRAWS * _PRIOR_K) / (n + _PRIOR_DRAWS), nan=np.inf)
    return np.where(quartile > excess[:, :1], shrunk, np.nan), -shape / rate


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """SciPy's `logsumexp` takes four times as long."""
    top = logs.max(axis=1)
    return top + np.log(np.exp(logs - top[:, None]).sum(axis=1))


def left_out(log_likelihood: np.ndarray) -> LeftOut:
    """From ``[unit, sample]``."""
    n_samples = log_likelihood.shape[1]
    log_weights, n_tail = log_likelihood.min(axis=1, keepdims=True) - log_likelihood, tail_length(n_samples)
    largest = np.argsort(log_weights)[:, -n_tail - 1 :]
    sorted_logs = np.take_along_axis(log_weights, largest, axis=1)
    below_tail, tail = np.split(np.exp(sorted_logs), [1], axis=1)
    with np.errstate(all="ignore"):
        k, scale = _fitted_pareto(tail - below_tail)
        quantiles = below_tail + scale * special.boxcox(n_tail / (np.arange(n_tail)[::-1] + 0.5), k)
        smoothed = np.where(np.isfinite(k), np.minimum(np.log(quantiles), 0), sorted_logs[:, 1:])
    np.put_along_axis(log_weights, largest[:, 1:], smoothed, axis=1)
    log_weights -= _log_sum(log_weights)[:, None]
    in_sample = _log_sum(log_likelihood) - np.log(n_samples)
    return LeftOut(_log_sum(log_weights + log_likelihood), in_sample, k[:, 0], log_weights)
