"""The map from the sampler's coordinates to the parameters, with the random effects' density.

Block by block, ``x = mean + sqrt(variance) * z``, for the mean and variance that the block would have
given the earlier blocks and its current SD if the likelihood were Gaussian. The Jacobian is counted,
so the posterior is exact however poor that approximation: only speed depends on it. As an SD falls the
map becomes the non-centred form, and as it rises the centred one.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from bayesirt.compiling import fast, jit
from bayesirt.marginal.fast.boundary import DONE, Floats, Ints, Kernel, Packed, arguments, unpack
from bayesirt.marginal.fast.lanes import log

u64 = np.uint64
NONE = -1

BLOCK = np.dtype(
    [
        ("start", "i4"),  # in the map's own order
        ("size", "i4"),
        ("n_before", "i4"),  # how many earlier positions it depends on
        ("coupling", "i4"),  # where the matrix for that starts
        ("rotation", "i4"),  # where its eigenvectors start, or NONE if its elements are taken one by one
        ("factor_row", "i4"),  # where its row of a Cholesky factor starts, or NONE for coefficients
        ("term", "i4"),  # which row that is: its earlier terms are the blocks before it
    ]
)


class Whitening(NamedTuple):
    """The Gaussian approximation of the likelihood, in each block's eigenbasis."""

    order: Ints  # the position in the parameters of each of the map's own
    blocks: Annotated[np.ndarray, BLOCK]
    curvature: Floats
    linear: Floats
    matrices: Floats


class Coordinates(NamedTuple):
    whitened: Floats
    factors: Floats  # the rows of each effect block's Cholesky factor, or its SDs if it has no correlations
    constants: Packed


class Mapped(NamedTuple):
    log_density: Floats  # one number: the effects' prior and the Jacobian
    parameters: Floats
    # For the pullback: each effect in its prior's SDs, and each position's mean over its variance.
    standard: Floats
    pull: Floats


class Sensitivities(NamedTuple):
    whitened: Floats
    factors: Floats
    standard: Floats
    pull: Floats
    d_log_density: Floats
    d_parameters: Floats
    constants: Packed


class Gradient(NamedTuple):
    d_whitened: Floats
    d_factors: Floats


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
    if at == NONE:
        return vector
    out = np.zeros(len(vector))
    if back:
        _add_transposed(matrices, at, vector, 1.0, out)
    else:
        _add_product(matrices, at, vector, 1.0, out)
    return out


@fast
def _prior_mean(block: Any, factors: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """The mean of a correlated effect given the earlier terms of its level."""
    mean = np.zeros(block.size)
    for j in range(block.term):
        earlier, weight = standard[block.start - (block.term - j) * block.size :], factors[block.factor_row + j]
        for i in range(len(mean)):
            mean[i] += weight * earlier[i]
    return mean


@fast
def _map(given: Coordinates, data: Whitening, found: Mapped) -> None:
    x, matrices, log_density = np.empty(len(data.order)), data.matrices, 0.0
    for block in data.blocks:
        here, n, is_effect = slice(block.start, block.start + block.size), block.size, block.factor_row != NONE
        z, pull, standard, curvature, linear = (
            given.whitened[here],
            found.pull[here],
            found.standard[here],
            data.curvature[here],
            data.linear[here],
        )
        sd = given.factors[block.factor_row + block.term] if is_effect else 1.0
        prior_precision = 1 / (sd * sd) if is_effect else 0.0  # that of coefficients is part of their curvature
        prior_mean = _prior_mean(block, given.factors, found.standard)
        turned_mean = _rotated(matrices, block.rotation if block.term else NONE, prior_mean, False)
        for i in range(n):
            pull[i] = linear[i] + turned_mean[i] * prior_precision
        _add_product(matrices, block.coupling, x[: block.n_before], -1.0, pull)
        turned = np.empty(n)
        for i in range(n):
            variance = 1 / (curvature[i] + prior_precision)
            turned[i] = variance * pull[i] + np.sqrt(variance) * z[i]
            log_density += 0.5 * log(variance)
        values, target = _rotated(matrices, block.rotation, turned, True), x[here]
        for i in range(n):
            target[i], standard[i] = values[i], (values[i] - prior_mean[i]) / sd
        if is_effect:
            for i in range(n):
                log_density -= 0.5 * standard[i] * standard[i]
            log_density -= n * np.log(sd * np.sqrt(2 * np.pi))
    found.log_density[0] = log_density
    for i in range(len(x)):
        found.parameters[np.uint32(data.order[i])] = x[i]


@fast
def _pull_back(given: Sensitivities, data: Whitening, found: Gradient) -> None:
    """`_map`, last line first."""
    matrices, factors, d_log_density = data.matrices, given.factors, given.d_log_density[0]
    d_x, d_standard = np.empty(len(data.order)), np.zeros(len(data.order))
    for i in range(len(d_x)):
        d_x[i] = given.d_parameters[np.uint32(data.order[i])]
    for number in range(len(data.blocks) - 1, -1, -1):
        block = data.blocks[number]
        here, n, is_effect = slice(block.start, block.start + block.size), block.size, block.factor_row != NONE
        z, pull, standard, curvature = (
            given.whitened[here],
            given.pull[here],
            given.standard[here],
            data.curvature[here],
        )
        d_z, d_values, d_deviation = found.d_whitened[here], d_x[here], d_standard[here]
        sd = factors[block.factor_row + block.term] if is_effect else 1.0
        prior_precision, d_sd = 1 / (sd * sd) if is_effect else 0.0, 0.0
        if is_effect:
            for i in range(n):
                d_deviation[i] = (d_deviation[i] - d_log_density * standard[i]) / sd
                d_values[i] += d_deviation[i]
                d_sd -= d_deviation[i] * standard[i]
        d_turned, d_pull = _rotated(matrices, block.rotation, d_values, False), np.empty(n)
        for i in range(n):
            variance = 1 / (curvature[i] + prior_precision)
            root = np.sqrt(variance)
            d_z[i], d_pull[i] = d_turned[i] * root, d_turned[i] * variance
            through_variance = d_pull[i] * (2 * variance * pull[i] + root * z[i]) * prior_precision
            d_sd += (through_variance - d_log_density * curvature[i] * variance) / sd
        _add_transposed(matrices, block.coupling, d_pull, -1.0, d_x[: block.n_before])
        if block.term:
            prior_mean, d_mean = (
                _prior_mean(block, factors, given.standard),
                _rotated(matrices, block.rotation, d_pull, True),
            )
            for i in range(n):
                d_sd -= 2 * d_mean[i] * prior_mean[i] * prior_precision / sd
                d_mean[i] = d_mean[i] * prior_precision - d_deviation[i]
            for j in range(block.term):
                start, weight, d_weight = block.start - (block.term - j) * n, factors[block.factor_row + j], 0.0
                earlier, d_earlier = given.standard[start:], d_standard[start:]
                for i in range(n):
                    d_weight += d_mean[i] * earlier[i]
                    d_earlier[i] += d_mean[i] * weight
                found.d_factors[block.factor_row + j] = d_weight
        if is_effect:
            found.d_factors[block.factor_row + block.term] = d_sd


def _call_map(call: Any) -> int:
    given, found = arguments(call, Coordinates, Mapped)
    _map(given, unpack(given.constants, Whitening), found)
    return DONE


def _call_pullback(call: Any) -> int:
    given, found = arguments(call, Sensitivities, Gradient)
    _pull_back(given, unpack(given.constants, Whitening), found)
    return DONE


MAP = Kernel(_call_map, Coordinates, Mapped)
PULLBACK = Kernel(_call_pullback, Sensitivities, Gradient)
