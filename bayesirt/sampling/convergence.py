"""R-hat and ESS as Vehtari and others (2021) define them, for many parameters at once.

These are ArviZ's numbers, and are tested against it. It takes one parameter at a time, which can outlast the sampling.
"""

import numpy as np
import pandas as pd
from scipy import fft, special

from bayesirt.model.values import slices
from bayesirt.progress import in_threads

_TAILS = (0.05, 0.95)
_NUMBERS_AT_ONCE = 100_000  # which stay in the cache

# Arrays here are [column, chain, draw].


def _split(chains: np.ndarray) -> np.ndarray:
    half = chains.shape[2] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)


def _normal_scores(chains: np.ndarray, of_twice_the_rank: np.ndarray) -> np.ndarray:
    """Of the ranks within each column. Equal draws share their mean rank."""
    flat = chains.reshape(len(chains), -1)
    order = (np.argsort(flat) + flat.shape[1] * np.arange(len(flat))[:, None]).ravel()
    ordered, scores = flat.ravel()[order], np.empty(flat.size)
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    is_new[:: flat.shape[1]] = True
    starts = np.flatnonzero(is_new)
    lengths = np.diff(starts, append=flat.size)
    scores[order] = of_twice_the_rank[2 * (starts % flat.shape[1]) + lengths + 1].repeat(lengths)
    return scores.reshape(chains.shape)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    between, within = chains.mean(axis=2).var(axis=1, ddof=1), chains.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(between / within + 1 - 1 / chains.shape[2])


def _ess(chains: np.ndarray) -> np.ndarray:
    """By Geyer's rule: sums of two neighbouring autocorrelations count while they are positive, and never rise."""
    (n_columns, n_chains, n_draws), means = chains.shape, chains.mean(axis=2)
    length = fft.next_fast_len(2 * n_draws, real=True)
    spectrum = fft.rfft(chains - means[..., None], length)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :n_draws] / n_draws
    variance = covariance[:, :1] + means.var(axis=1, ddof=1)[:, None]
    correlation = 1 - (covariance[:, :1] * n_draws / (n_draws - 1) - covariance) / variance
    correlation[:, 0] = 1
    n_pairs = max((n_draws - 1) // 2, 1)
    pairs = correlation[:, : 2 * n_pairs].reshape(n_columns, n_pairs, 2).sum(axis=2)
    counts = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    total = (np.minimum.accumulate(pairs[:, :-1], axis=1) * counts).sum(axis=1)
    # Half of the next pair counts too, which helps where successive draws lie on opposite sides.
    column, following = np.arange(n_columns), counts.sum(axis=1)
    half = correlation[column, 2 * following]
    size, last = n_chains * n_draws, half * ((half > 0) | (pairs[column, following] >= 0))
    return np.where(variance[:, 0] == 0, size, size / np.maximum(2 * total + last - 1, 1 / np.log10(size)))


def convergence(draws: np.ndarray) -> pd.DataFrame:
    """R-hat and ESS for each column of ``[chain, draw, column]``; blank where it is constant."""
    (n_chains, n_draws, n_columns), size = draws.shape, 2 * len(draws) * (draws.shape[1] // 2)
    varying = np.flatnonzero(np.ptp(draws, axis=(0, 1)) > 0) if n_draws >= 4 else np.zeros(0, dtype=int)
    of_twice_the_rank = special.ndtri((np.arange(2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
    table = np.full((n_columns, 3), np.nan)

    @np.errstate(all="ignore")
    def fill(part: slice) -> None:
        chains = np.moveaxis(draws[..., varying[part]], 2, 0).copy()
        halves = _split(chains)
        folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
        bulk, tails = (_normal_scores(its, of_twice_the_rank) for its in (halves, folded))
        r_hat = np.fmax(_r_hat(bulk), _r_hat(tails)) * (1 if n_chains > 1 else np.nan)
        low, high = (_ess(1.0 * (halves <= end)) for end in np.quantile(chains, _TAILS, axis=(1, 2), keepdims=True))
        table[varying[part]] = np.column_stack([r_hat, _ess(bulk), np.minimum(low, high)])

    in_threads(fill, slices(len(varying), n_chains * n_draws, _NUMBERS_AT_ONCE))
    return pd.DataFrame(table, columns=["r_hat", "ess_bulk", "ess_tail"])
