"""The map from the sampler's coordinates to the parameters, with the random effects' density.

Block by block, ``x = mean + sqrt(variance) * z``, for the mean and variance that the block would have
given the earlier blocks and its current SD if the likelihood were Gaussian. The Jacobian is counted,
so the posterior is exact however poor that approximation: only speed depends on it. As an SD falls the
map becomes the non-centred form, and as it rises the centred one.

The input is z, then the rows of each effect's Cholesky factor. The output is the log density, x, and
what the pullback needs.
"""

import numpy as np

from bayesirt.compiling import fast, jit
from bayesirt.kernels.packing import part
from bayesirt.numerics import log

u64 = np.uint64
ORDER, BLOCKS, CURVATURE, LINEAR, MATRICES = range(5)
# For each block: its place in ORDER; how many earlier coordinates it depends on, and through which
# matrix; its eigenvectors, or -1; its row of the Cholesky factor, or -1; and which row that is.
BLOCK_FIELDS = 7


@fast
def _add_product(matrices: np.ndarray, at: int, vector: np.ndarray, sign: float, out: np.ndarray) -> None:
    for i in range(len(out)):
        base, total = u64(at + i * len(vector)), 0.0
        for j in range(u64(len(vector))):
            total += matrices[base + j] * vector[j]
        out[i] += sign * total


@fast
def _add_transposed(matrices: np.ndarray, at: int, vector: np.ndarray, sign: float, out: np.ndarray) -> None:
    for i in range(len(vector)):
        base, weight = u64(at + i * len(out)), sign * vector[i]
        for j in range(u64(len(out))):
            out[j] += matrices[base + j] * weight


@jit
def _rotated(matrices: np.ndarray, at: int, vector: np.ndarray, back: bool) -> np.ndarray:
    """A vector in a block's eigenbasis, or back from it."""
    if at < 0:
        return vector
    out = np.zeros(len(vector))
    if back:
        _add_transposed(matrices, at, vector, 1.0, out)
    else:
        _add_product(matrices, at, vector, 1.0, out)
    return out


@jit
def _prior_mean(factor: np.ndarray, row: int, column: int, standard: np.ndarray, start: int, n: int) -> np.ndarray:
    """The mean of a correlated effect given the earlier terms of its level, which are the blocks before it."""
    mean = np.zeros(n)
    for j in range(column):
        earlier = standard[start - (column - j) * n :]
        for i in range(n):
            mean[i] += factor[row + j] * earlier[i]
    return mean


@fast
def forward(inputs: np.ndarray, ints: np.ndarray, floats: np.ndarray) -> np.ndarray:
    order, blocks, matrices = part(ints, ints, ORDER), part(ints, ints, BLOCKS), part(floats, ints, MATRICES)
    size = len(order)
    out, x, factor = np.zeros(1 + 3 * size), np.empty(size), inputs[size:]
    standard = out[1 + size : 1 + 2 * size]
    density = 0.0
    for at in range(0, len(blocks), BLOCK_FIELDS):
        start, n, before, coupling, vectors, row, column = blocks[at : at + BLOCK_FIELDS]
        z, pull = inputs[start : start + n], out[1 + 2 * size + start : 1 + 2 * size + start + n]
        curvature, linear = part(floats, ints, CURVATURE)[start:], part(floats, ints, LINEAR)[start:]
        sd = factor[row + column] if row >= 0 else 1.0
        precision = 1 / (sd * sd) if row >= 0 else 0.0
        mean = _prior_mean(factor, row, column, standard, start, n)
        turned = _rotated(matrices, vectors if column else -1, mean, False)
        for i in range(n):
            pull[i] = linear[i] + turned[i] * precision
        _add_product(matrices, coupling, x[:before], -1.0, pull)
        y = np.empty(n)
        for i in range(n):
            variance = 1 / (curvature[i] + precision)
            y[i] = variance * pull[i] + np.sqrt(variance) * z[i]
            density += 0.5 * log(variance)
        y = _rotated(matrices, vectors, y, True)
        own, residual = x[start : start + n], standard[start : start + n]
        for i in range(n):
            own[i], residual[i] = y[i], (y[i] - mean[i]) / sd
        if row >= 0:
            for i in range(n):
                density -= 0.5 * residual[i] * residual[i]
            density -= n * np.log(sd * np.sqrt(2 * np.pi))
    out[0] = density
    for i in range(size):
        out[1 + np.uint32(order[i])] = x[i]
    return out


@fast
def pullback(joined: np.ndarray, ints: np.ndarray, floats: np.ndarray) -> np.ndarray:
    """The gradient by `forward`'s input, from its output, the gradient by that, and its input, joined."""
    order, blocks, matrices = part(ints, ints, ORDER), part(ints, ints, BLOCKS), part(floats, ints, MATRICES)
    size = len(order)
    n_out = 1 + 3 * size
    standard, pulls = joined[1 + size : 1 + 2 * size], joined[1 + 2 * size : n_out]
    by_density, inputs = joined[n_out], joined[2 * n_out :]
    factor, out = inputs[size:], np.zeros(len(inputs))
    by_x, by_standard, by_factor = np.empty(size), np.zeros(size), out[size:]
    for i in range(size):
        by_x[i] = joined[n_out + 1 + order[i]]
    for at in range(len(blocks) - BLOCK_FIELDS, -1, -BLOCK_FIELDS):
        start, n, before, coupling, vectors, row, column = blocks[at : at + BLOCK_FIELDS]
        z, pull, residual = inputs[start:], pulls[start:], standard[start:]
        curvature, by_z = part(floats, ints, CURVATURE)[start:], out[start:]
        by_own, by_residual = by_x[start : start + n], by_standard[start : start + n]
        sd = factor[row + column] if row >= 0 else 1.0
        precision = 1 / (sd * sd) if row >= 0 else 0.0
        by_sd = 0.0
        if row >= 0:
            for i in range(n):
                by_residual[i] = (by_residual[i] - by_density * residual[i]) / sd
                by_own[i] += by_residual[i]
                by_sd -= by_residual[i] * residual[i]
        by_y, by_pull = _rotated(matrices, vectors, by_own, False), np.empty(n)
        for i in range(n):
            variance = 1 / (curvature[i] + precision)
            root = np.sqrt(variance)
            by_z[i], by_pull[i] = by_y[i] * root, by_y[i] * variance
            by_variance = by_pull[i] * (2 * variance * pull[i] + root * z[i]) * precision
            by_sd += (by_variance - by_density * curvature[i] * variance) / sd
        _add_transposed(matrices, coupling, by_pull, -1.0, by_x[:before])
        if column:
            mean = _prior_mean(factor, row, column, standard, start, n)
            by_mean = _rotated(matrices, vectors, by_pull, True)
            for i in range(n):
                by_sd -= 2 * by_mean[i] * mean[i] * precision / sd
                by_mean[i] = by_mean[i] * precision - by_residual[i]
            for j in range(column):
                earlier = start - (column - j) * n
                for i in range(n):
                    by_factor[row + j] += by_mean[i] * standard[earlier + i]
                    by_standard[earlier + i] += by_mean[i] * factor[row + j]
        if row >= 0:
            by_factor[row + column] = by_sd
    return out
