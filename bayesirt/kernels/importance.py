"""The integral over several effects of one person, by importance sampling around their posterior mode."""

import numpy as np

from bayesirt import families
from bayesirt.compiling import fast, jit

_MAX_NEWTON = 30
_PROBE = 1e-4


@fast
def _cholesky(matrix: np.ndarray, n: int) -> None:
    """Overwrite the lower triangle with its Cholesky factor."""
    for i in range(n):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = np.sqrt(total) if i == j else total / matrix[j, j]


@fast
def _solve_upper(factor: np.ndarray, n: int, columns: np.ndarray) -> None:
    """Overwrite `columns` with the transposed factor's inverse times them."""
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            for m in range(columns.shape[1]):
                columns[i, m] -= factor[k, i] * columns[k, m]
        for m in range(columns.shape[1]):
            columns[i, m] /= factor[i, i]


@jit
def integrate(
    family: int,
    starts: np.ndarray,
    sizes: np.ndarray,
    base: np.ndarray,
    slots: np.ndarray,
    loadings: np.ndarray,
    extras: np.ndarray,
    categories: np.ndarray,
    scores: np.ndarray,
    normals: np.ndarray,
    modes: np.ndarray,
    points: np.ndarray,
    log_weights: np.ndarray,
) -> None:
    """Fill ``points[person, effect, sample]`` and their log weights, whose mean weight is the likelihood.

    Person p has ``sizes[p]`` standard normal effects and the responses from ``starts[p]`` on. A response's
    logit is `base` plus its `loadings` times the effects in `slots`. `modes` holds where the search
    starts, and is left holding where it ended.
    """
    n_samples, width = normals.shape[1], modes.shape[1]
    own = np.empty((np.diff(starts).max(), extras.shape[1] + 1))
    used = np.empty(len(own), np.int64)
    factor, step = np.empty((width, width)), np.empty((width, 1))
    pair, logit, work = np.empty(2), np.empty(n_samples), np.empty((3 + extras.shape[1], n_samples))
    for p in range(len(sizes)):
        n, mode, first = sizes[p], modes[p], starts[p]
        for r in range(first, starts[p + 1]):
            used[r - first] = families.prepare(family, extras[r], categories[r], own[r - first])
        for _ in range(_MAX_NEWTON):
            factor[:] = 0.0
            for i in range(n):
                factor[i, i], step[i, 0] = 1.0, -mode[i]
            for r in range(first, starts[p + 1]):
                centre = base[r]
                for j in range(slots.shape[1]):
                    centre += loadings[r, j] * mode[slots[r, j]]
                pair[0], pair[1] = centre, centre + _PROBE
                families.curve(family, pair, own[r - first, : used[r - first]], scores[r], work)
                bend = max((work[1, 0] - work[1, 1]) / _PROBE, 0.0)
                for j in range(slots.shape[1]):
                    step[slots[r, j], 0] += loadings[r, j] * work[1, 0]
                    for k in range(slots.shape[1]):
                        factor[slots[r, j], slots[r, k]] += bend * loadings[r, j] * loadings[r, k]
            _cholesky(factor, n)
            for i in range(n):
                for k in range(i):
                    step[i, 0] -= factor[i, k] * step[k, 0]
                step[i, 0] /= factor[i, i]
            length = np.sqrt(np.sum(step[:n] ** 2))  # in posterior SDs
            _solve_upper(factor, n, step)
            for i in range(n):
                mode[i] += step[i, 0] / max(1.0, length / 3)
            if length < 0.3:
                break

        # A little wider than the Laplace approximation, whose tails are too light.
        widen, sample, weight = 1 + 0.15 / np.sqrt(max(n, 1)), points[p], log_weights[p]
        weight[:] = 0.0
        for i in range(n):
            log_scale = np.log(widen / factor[i, i])
            for m in range(n_samples):
                sample[i, m] = widen * normals[i, m]
                weight[m] += 0.5 * normals[i, m] ** 2 + log_scale
        _solve_upper(factor, n, sample)
        for i in range(n):
            for m in range(n_samples):
                sample[i, m] += mode[i]
                weight[m] -= 0.5 * sample[i, m] ** 2
        for r in range(first, starts[p + 1]):
            logit[:] = base[r]
            for j in range(slots.shape[1]):
                loading, effect = loadings[r, j], sample[slots[r, j]]
                for m in range(n_samples):
                    logit[m] += loading * effect[m]
            families.curve(family, logit, own[r - first, : used[r - first]], scores[r], work)
            for m in range(n_samples):
                weight[m] += work[0, m]
