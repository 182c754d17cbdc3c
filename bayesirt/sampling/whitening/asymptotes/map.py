"""The curved map and its pullback. It replaces the value at each handle, and leaves the other parameters alone."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from bayesirt.compiling import inner, jit
from bayesirt.marginal.fast.boundary import DONE, Floats, Kernel, Packed, arguments, unpack
from bayesirt.marginal.fast.tables import Sparse, add_transposed_times, times
from bayesirt.sampling.whitening.asymptotes.quantile import (
    EASINESS,
    EASINESS_BY_SLOPE,
    LOG_EASINESS_PRECISION,
    LOG_SLOPE_PRECISION,
    N_COLUMNS,
    SLOPE,
    Quantile,
    new_memory,
    on_ladder,
    quantile,
    shared_value,
)
from bayesirt.sampling.whitening.map import NONE

_FIRST_ASYMPTOTE = 2  # among an item's handles, after those of easiness and slope
N_SAVED = len(Quantile._fields)
# Below this an effect is rounded away beside its mean. That would lift the density, and trap a straying chain.
_MIN_SD = 1e-12

# A handle is the position in the vector that moves one parameter of one item, and nothing else.
HANDLE = np.dtype(
    [
        ("position", "i4"),  # or NONE
        ("sd_at", "i4"),  # among the factors, or NONE for a coefficient, whose prior is counted elsewhere
        ("ladder", "i8"),  # where its splines start, or NONE if the item has no such asymptote to estimate
        ("offset", "f8"),  # of the predictor
        ("prior_mean", "f8"),  # of the value at the position
        ("reference_mean", "f8"),  # of the population for which the ladders were made
        ("reference_sd", "f8"),
        ("first_rung", "f8"),
        ("rung_spacing", "f8"),
        ("stand_in_precision", "f8"),
        ("stand_in_pull", "f8"),
    ]
)


class Curves(NamedTuple):
    """The map's constants."""

    handles: Annotated[np.ndarray, HANDLE]  # item by item
    handles_per_item: int
    others: Sparse  # from the vector to the rest of each handle's predictor
    splines: Floats  # of the ladders. An item's columns are the sum over its ladders.


class Straight(NamedTuple):
    coordinates: Floats
    factors: Floats
    constants: Packed


class Curved(NamedTuple):
    log_density: Floats  # one number: the prior of the effects at the handles, and the Jacobian
    parameters: Floats
    quantiles: Floats  # for the pullback: each handle's `Quantile`


class Sensitivities(NamedTuple):
    coordinates: Floats
    factors: Floats
    parameters: Floats
    quantiles: Floats
    d_log_density: Floats
    d_parameters: Floats
    constants: Packed


class Gradient(NamedTuple):
    d_coordinates: Floats
    d_factors: Floats


class _Inputs(NamedTuple):
    """For each handle: its standard normal, and its population's mean and SD. Or the gradient by those."""

    z: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


@jit
def _inputs(coordinates: np.ndarray, factors: np.ndarray, data: Curves) -> _Inputs:
    found = _Inputs(np.zeros(len(data.handles)), times(data.others, coordinates), np.empty(len(data.handles)))
    for at, handle in enumerate(data.handles):
        found.mean[at] += handle.offset + handle.prior_mean
        found.sd[at] = handle.reference_sd if handle.sd_at == NONE else factors[handle.sd_at]
        if handle.position != NONE:
            found.z[at] = coordinates[handle.position]
    return found


class _Gaussian(NamedTuple):
    """An item's slope, and its easiness given the slope, as moves from the ladders' centres."""

    likelihood_precision: float  # of easiness
    easiness_precision: float
    easiness_pull: float
    easiness_move: float
    share: float  # of the likelihood in that precision
    slope_precision: float
    slope_pull: float
    slope_move: float


@jit
def _pull(handle: Any, mean: float, sd: float, centre: float) -> float:
    """The log posterior's slope at a centre, where it is 0 under the reference population."""
    return (mean - centre) / sd**2 - (handle.reference_mean - centre) / handle.reference_sd**2


@inner(fastmath=False)
def _gaussian(data: Curves, given: _Inputs, easiness: int, columns: np.ndarray) -> _Gaussian:
    slope, follows = easiness + 1, columns[EASINESS_BY_SLOPE]
    easiness_pull = _pull(data.handles[easiness], given.mean[easiness], given.sd[easiness], columns[EASINESS])
    likelihood_precision, prior_precision = np.exp(columns[LOG_EASINESS_PRECISION]), 1 / given.sd[easiness] ** 2
    easiness_precision = likelihood_precision + prior_precision
    share = likelihood_precision / easiness_precision
    slope_precision = np.exp(columns[LOG_SLOPE_PRECISION]) + 1 / given.sd[slope] ** 2
    slope_precision += follows**2 * share * prior_precision
    slope_pull = _pull(data.handles[slope], given.mean[slope], given.sd[slope], columns[SLOPE])
    slope_pull += follows * share * easiness_pull
    slope_move = slope_pull / slope_precision + given.z[slope] / np.sqrt(slope_precision)
    easiness_move = easiness_pull / easiness_precision + given.z[easiness] / np.sqrt(easiness_precision)
    easiness_move += follows * share * slope_move
    return _Gaussian(
        likelihood_precision,
        easiness_precision,
        easiness_pull,
        easiness_move,
        share,
        slope_precision,
        slope_pull,
        slope_move,
    )


@inner(fastmath=False)
def _read_ladders(data: Curves, easiness: int, quantiles: np.ndarray, columns: np.ndarray) -> None:
    """Fill in the columns of the item with this first handle, at the values of its asymptotes."""
    columns.fill(0.0)
    for at in range(easiness + _FIRST_ASYMPTOTE, easiness + data.handles_per_item):
        if data.handles[at].ladder != NONE:
            for column in range(EASINESS, N_COLUMNS):
                columns[column] += on_ladder(data.splines, data.handles[at], column, _saved(quantiles, at).value)[0]


@inner(fastmath=False)
def _saved(quantiles: np.ndarray, at: int) -> Quantile:
    kept = quantiles[at * N_SAVED :]
    return Quantile(kept[0], kept[1], kept[2], kept[3], kept[4], kept[5], kept[6], kept[7])


@jit
def _map(straight: Straight, data: Curves, found: Curved) -> None:
    given, values = _inputs(straight.coordinates, straight.factors, data), np.zeros(len(data.handles))
    memory, columns, log_density = new_memory(), np.empty(N_COLUMNS), 0.0
    for sd in given.sd:
        if sd < _MIN_SD:
            found.log_density[0] = -np.inf
            return
    for easiness in range(0, len(values), data.handles_per_item):
        for at in range(easiness + _FIRST_ASYMPTOTE, easiness + data.handles_per_item):
            if data.handles[at].ladder != NONE:
                if data.handles[at].position != NONE:
                    taken = quantile(data.splines, data.handles[at], given.z[at], given.mean[at], given.sd[at], memory)
                else:
                    taken = shared_value(given.mean[at])
                values[at], log_density = taken.value, log_density + taken.log_jacobian
                for field in range(N_SAVED):
                    found.quantiles[at * N_SAVED + field] = taken[field]
                if not np.isfinite(log_density):
                    found.log_density[0] = -np.inf
                    return
        _read_ladders(data, easiness, found.quantiles, columns)
        rest, slope = _gaussian(data, given, easiness, columns), easiness + 1
        values[easiness], values[slope] = columns[EASINESS] + rest.easiness_move, columns[SLOPE] + rest.slope_move
        log_density -= 0.5 * np.log(rest.easiness_precision)
        if data.handles[slope].position != NONE:
            log_density -= 0.5 * np.log(rest.slope_precision)

    for position, value in enumerate(straight.coordinates):
        found.parameters[position] = value
    for at, handle in enumerate(data.handles):
        if handle.position != NONE:
            found.parameters[handle.position] = effect = values[at] - given.mean[at] + handle.prior_mean
            if handle.sd_at != NONE:
                log_density -= 0.5 * (effect / given.sd[at]) ** 2 + np.log(given.sd[at] * np.sqrt(2 * np.pi))
    found.log_density[0] = log_density


@inner(fastmath=False)
def _pull_back_gaussian(
    data: Curves,
    given: _Inputs,
    easiness: int,
    columns: np.ndarray,
    d_values: np.ndarray,
    d_log_density: float,
    d_given: _Inputs,
    d_columns: np.ndarray,
) -> None:
    """`_gaussian` and its Jacobian, last line first. Adds to `d_given`, and fills `d_columns`."""
    rest, slope, follows = _gaussian(data, given, easiness, columns), easiness + 1, columns[EASINESS_BY_SLOPE]
    prior_precision = 1 / given.sd[easiness] ** 2

    def through_move(at: int, pull: float, precision: float, d_move: float) -> tuple[float, float]:
        """The gradient by a move's pull and by its precision."""
        d_given.z[at] += d_move / np.sqrt(precision)
        d_jacobian = d_log_density if data.handles[at].position != NONE else 0.0
        by_precision = d_move * (pull / precision + 0.5 * given.z[at] / np.sqrt(precision)) + 0.5 * d_jacobian
        return d_move / precision, -by_precision / precision

    def through_pull(at: int, column: int, d_pull: float, d_prior_precision: float) -> None:
        precision = 1 / given.sd[at] ** 2
        d_given.mean[at] += d_pull * precision
        d_given.sd[at] -= (
            2 * (d_prior_precision + d_pull * (given.mean[at] - columns[column])) * precision / given.sd[at]
        )
        d_columns[column] = d_values[at] + d_pull * (1 / data.handles[at].reference_sd ** 2 - precision)

    d_pull, d_precision = through_move(easiness, rest.easiness_pull, rest.easiness_precision, d_values[easiness])
    d_slope_move = d_values[slope] + d_values[easiness] * follows * rest.share
    d_slope_pull, d_slope_precision = through_move(slope, rest.slope_pull, rest.slope_precision, d_slope_move)
    d_product = d_values[easiness] * rest.slope_move + d_slope_pull * rest.easiness_pull  # of follows * share
    d_share = (d_product + d_slope_precision * follows * prior_precision) * follows
    d_precision -= d_share * rest.share / rest.easiness_precision
    d_columns[EASINESS_BY_SLOPE] = (d_product + 2 * d_slope_precision * follows * prior_precision) * rest.share
    d_columns[LOG_EASINESS_PRECISION] = d_share * rest.share + d_precision * rest.likelihood_precision
    d_columns[LOG_SLOPE_PRECISION] = d_slope_precision * np.exp(columns[LOG_SLOPE_PRECISION])
    through_pull(slope, SLOPE, d_slope_pull, d_slope_precision)
    d_pull += d_slope_pull * follows * rest.share
    through_pull(easiness, EASINESS, d_pull, d_precision + d_slope_precision * follows**2 * rest.share)


@jit
def _pull_back(saved: Sensitivities, data: Curves, found: Gradient) -> None:
    """`_map`, last line first."""
    given, size, d_log_density = (
        _inputs(saved.coordinates, saved.factors, data),
        len(data.handles),
        saved.d_log_density[0],
    )
    d_given, d_values = _Inputs(np.zeros(size), np.zeros(size), np.zeros(size)), np.zeros(size)
    for at, handle in enumerate(data.handles):
        if handle.position != NONE:
            d_values[at] = saved.d_parameters[handle.position]
            if handle.sd_at != NONE:
                standard = saved.parameters[handle.position] / given.sd[at]
                d_values[at] -= d_log_density * standard / given.sd[at]
                d_given.sd[at] = d_log_density * (standard**2 - 1) / given.sd[at]
            d_given.mean[at] = -d_values[at]

    columns, d_columns = np.empty(N_COLUMNS), np.empty(N_COLUMNS)
    for easiness in range(0, size, data.handles_per_item):
        _read_ladders(data, easiness, saved.quantiles, columns)
        _pull_back_gaussian(data, given, easiness, columns, d_values, d_log_density, d_given, d_columns)
        for at in range(easiness + _FIRST_ASYMPTOTE, easiness + data.handles_per_item):
            if data.handles[at].ladder != NONE:
                taken, d_value = _saved(saved.quantiles, at), d_values[at]
                for column in range(EASINESS, N_COLUMNS):
                    d_value += d_columns[column] * on_ladder(data.splines, data.handles[at], column, taken.value)[1]
                d_given.z[at] += d_value * taken.value_by_z + d_log_density * taken.jacobian_by_z
                d_given.mean[at] += d_value * taken.value_by_mean + d_log_density * taken.jacobian_by_mean
                d_given.sd[at] += d_value * taken.value_by_sd + d_log_density * taken.jacobian_by_sd

    for position, d_parameter in enumerate(saved.d_parameters):
        found.d_coordinates[position] = d_parameter
    add_transposed_times(data.others, d_given.mean, found.d_coordinates)
    for at, handle in enumerate(data.handles):
        if handle.position != NONE:
            found.d_coordinates[handle.position] = d_given.z[at]
            if handle.sd_at != NONE:
                found.d_factors[handle.sd_at] += d_given.sd[at]


def _call_map(call: Any) -> int:
    straight, found = arguments(call, Straight, Curved)
    _map(straight, unpack(straight.constants, Curves), found)
    return DONE


def _call_pullback(call: Any) -> int:
    saved, found = arguments(call, Sensitivities, Gradient)
    _pull_back(saved, unpack(saved.constants, Curves), found)
    return DONE


MAP = Kernel(_call_map, Straight, Curved)
PULLBACK = Kernel(_call_pullback, Sensitivities, Gradient)
