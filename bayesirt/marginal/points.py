"""Weighted points that stand for a standard normal of several dimensions, from which each person's nodes are placed.

They come in mirrored pairs and have identity covariance, so they are exact up to the third degree. Each person gets
them turned another way, so that what remains of the error averages out over persons.
"""

from functools import cache

import numpy as np
from scipy import optimize, special, stats

from bayesirt.marginal.fast.tiles import PERSONS, Points

_MAX_OPTIMISED = 128
_DECAY = 0.25  # each degree of the error counts this much beside the one below
_EXACT, _RADIAL = 3.0, 1000.0  # how much more two kinds of error count
_MAX_NUMBERS = 2_000_000  # in all the sets together
_MAX_SETS = 256


def _whitened(half: np.ndarray, weights: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh((half.mT * weights) @ half)
    return half @ (vectors / np.sqrt(values)[..., None, :]) @ vectors.mT


def _discrepancy(x: np.ndarray, n_pairs: int) -> tuple[float, np.ndarray]:
    """The log of the summed squared errors of all even Hermite polynomials, and its gradient."""
    weights, half = special.softmax(x[:n_pairs]), x[n_pairs:].reshape(n_pairs, -1)
    squares, n_dimensions = (half**2).sum(axis=1), half.shape[1]
    # Mehler's formula sums over the polynomials, for each two points.
    cross, own = _DECAY / (1 - _DECAY**2), _DECAY**2 / (1 - _DECAY**2)
    fall = np.exp(-own * squares / 2) * (1 - _DECAY**2) ** (-n_dimensions / 4)
    together, falls = np.clip(cross * half @ half.T, -300, 300), np.outer(fall, fall)
    d_weights = (falls * np.cosh(together)) @ weights
    error = weights @ d_weights - 1
    d_half = cross * (falls * np.sinh(together) * weights) @ half - own * d_weights[:, None] * half

    # The covariance is to be exact, and it disturbs the rest less if it nearly is so already.
    excess = (half.T * weights) @ half - np.eye(n_dimensions)
    error, d_half = error + _EXACT * np.sum(excess**2), d_half + 2 * _EXACT * half @ excess
    d_weights += _EXACT * ((half @ excess) * half).sum(axis=1)

    # No turning averages out the error of what depends on the radius alone: Laguerre's polynomials in its square.
    shape = n_dimensions / 2 - 1
    for degree in (2, 3, 4):
        importance = _RADIAL * _DECAY ** (2 * degree) / special.binom(degree + shape, degree)
        values = special.eval_genlaguerre(degree, shape, squares / 2)
        missed = weights @ values
        error, d_weights = error + importance * missed**2, d_weights + importance * missed * values
        d_half -= importance * missed * special.eval_genlaguerre(degree - 1, shape + 1, squares / 2)[:, None] * half
    error = max(error, 1e-13)
    return np.log(error), 2 * np.append(weights * (d_weights - weights @ d_weights), weights[:, None] * d_half) / error


@cache
def _half(n_dimensions: int, n_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """One point of each pair, ``[pair, dimension]``, and the pairs' weights."""
    if n_dimensions == 1:
        # An even grid copes better with steep items than Gauss and Hermite's, once it can afford its tails.
        nodes, weights = special.roots_hermitenorm(2 * n_pairs)
        if 2 * n_pairs > _MAX_OPTIMISED // 4:
            weights = stats.norm.pdf(nodes := np.linspace(-7, 7, 2 * n_pairs))
        return nodes[n_pairs:, None], weights[n_pairs:] / weights[n_pairs:].sum()
    uniforms = stats.qmc.Sobol(n_dimensions, seed=0).random_base2(int(np.ceil(np.log2(n_pairs))))[:n_pairs]
    half = special.ndtri(np.column_stack([(1 + uniforms[:, 0]) / 2, uniforms[:, 1:]]))
    if 2 * n_pairs <= _MAX_OPTIMISED:
        start, options = np.append(np.zeros(n_pairs), half), {"maxiter": 300}
        x = optimize.minimize(_discrepancy, start, (n_pairs,), "L-BFGS-B", jac=True, options=options).x
        weights, half = special.softmax(x[:n_pairs]), x[n_pairs:].reshape(n_pairs, -1)
    else:
        # Wider than the normal, since a posterior's tails are heavier than those of its approximation.
        wider = 1 + 0.6 / np.sqrt(n_dimensions)
        weights, half = special.softmax((1 - wider**2) / 2 * (half**2).sum(axis=1)), wider * half
    return _whitened(half, weights), weights


def _as_points(half: np.ndarray, weights: np.ndarray) -> Points:
    """From ``[set, person, pair, dimension]``."""
    ahead = half.astype(np.float32).transpose(0, 3, 2, 1)
    return Points(ahead.ravel(), np.log(np.tile(weights / 2, 2), dtype=np.float32), len(ahead), ahead.shape[1])


def _rotations(shape: tuple[int, ...], n_dimensions: int, rng: np.random.Generator) -> np.ndarray:
    rotations, triangles = np.linalg.qr(rng.normal(size=(*shape, n_dimensions, n_dimensions)))
    return rotations * np.sign(np.diagonal(triangles, 0, -2, -1))[..., None, :]  # which makes all equally likely


def turned_for_each(n_dimensions: int, n_nodes: int, n_tiles: int) -> Points:
    """The sampler's points. Tiles take the sets in turn, if there are more of them than sets."""
    (half, weights), rng = _half(n_dimensions, n_nodes // 2), np.random.default_rng(n_nodes)
    n_sets = int(np.clip(_MAX_NUMBERS // (PERSONS * n_dimensions * n_nodes), 1, min(n_tiles, _MAX_SETS)))
    return _as_points(half @ _rotations((n_sets, PERSONS), n_dimensions, rng), weights)


def turned_for_all(n_dimensions: int, n_nodes: int, seed: int) -> Points:
    """The same points for everyone, so that equal answers get equal results."""
    half, weights = _half(n_dimensions, n_nodes // 2)
    turned = half @ _rotations((1, 1), n_dimensions, np.random.default_rng(seed))
    return _as_points(turned.repeat(PERSONS, axis=1), weights)


def at_random(n_dimensions: int, n_nodes: int, rng: np.random.Generator) -> Points:
    """Points that are each normal, among which a person's effects can be drawn."""
    n_sets = max(_MAX_NUMBERS // (PERSONS * n_dimensions * n_nodes), _MAX_SETS)
    half = rng.standard_normal((n_sets, PERSONS, n_nodes // 2, n_dimensions), np.float32)
    return _as_points(half, np.full(n_nodes // 2, 2 / n_nodes))
