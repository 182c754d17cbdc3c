"""An asymptote as a smooth function of a standard normal, given its item's evidence and its population.

The density is a cubic B-spline whose coefficients are the wanted density at some knots. That is positive and smooth
however it is sampled, and its integral is a polynomial, so the quantile and its Jacobian are exact.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesirt.compiling import inner, jit
from bayesirt.marginal.fast.lanes import exp

# The columns of a ladder. The last five describe the Gaussian of easiness and slope.
EVIDENCE, EASINESS, SLOPE, LOG_EASINESS_PRECISION, LOG_SLOPE_PRECISION, EASINESS_BY_SLOPE = range(N_COLUMNS := 6)
N_RUNGS = 49
N_POWERS = 4

_N_KNOTS = 64
_PAD = 3  # zeros on either side of the coefficients, so that every interval has four
# Knots are even on (-1, 1), which `_stretched` lays over the whole line, in SDs of a Gaussian stand-in.
_SPACING = 2 / (_N_KNOTS + _PAD)
_STRETCH = 5.0
_EVEN = _SPACING * (np.arange(_N_KNOTS) + 2) - 1
_KNOTS, _LOG_WIDTHS = _STRETCH * _EVEN / np.sqrt(1 - _EVEN**2), -1.5 * np.log(1 - _EVEN**2)

_careful = partial(inner, fastmath={"contract", "arcp"})  # a NaN must reach the caller, which then rejects the point


class Quantile(NamedTuple):
    """The asymptote and the log of its derivative by `z`, and the derivatives of both."""

    value: float
    log_jacobian: float
    value_by_z: float
    value_by_mean: float
    value_by_sd: float
    jacobian_by_z: float
    jacobian_by_mean: float
    jacobian_by_sd: float


@jit
def shared_value(mean: float) -> Quantile:
    """An asymptote that an item has in common with others. It is their mean, and the item only follows it."""
    return Quantile(
        value=mean,
        log_jacobian=0.0,
        value_by_z=0.0,
        value_by_mean=1.0,
        value_by_sd=0.0,
        jacobian_by_z=0.0,
        jacobian_by_mean=0.0,
        jacobian_by_sd=0.0,
    )


@inner(forceinline=True)
def on_ladder(splines: np.ndarray, handle: Any, column: int, value: float) -> tuple[float, float]:
    """One column of a handle's ladder at a value of its asymptote, and the slope. It goes straight on past the ends."""
    height = (value - handle.first_rung) / handle.rung_spacing
    within = min(max(height, 0.0), N_RUNGS - 1.0)
    rung = min(int(within), N_RUNGS - 2)
    at, f = np.uint64(handle.ladder + (column * (N_RUNGS - 1) + rung) * N_POWERS), within - rung
    cubic, square, linear = splines[at], splines[at + np.uint64(1)], splines[at + np.uint64(2)]
    slope = (3 * cubic * f + 2 * square) * f + linear
    found = ((cubic * f + square) * f + linear) * f + splines[at + np.uint64(3)]
    return found + slope * (height - within), slope / handle.rung_spacing


@_careful(forceinline=True)
def _in_interval(coefficients: np.ndarray, interval: int, f: float) -> tuple[float, float, float]:
    """The integral of a B-spline's four pieces that reach into an interval, up to `f` of it; its value; its slope."""
    a, b, c, d = (
        coefficients[interval],
        coefficients[interval + 1],
        coefficients[interval + 2],
        coefficients[interval + 3],
    )
    constant, linear, square, cubic = (a + 4 * b + c) / 6, (c - a) / 2, (a + c) / 2 - b, (d - a) / 6 + (b - c) / 2
    integral = (23 * a + 12 * b + c) / 24 + f * (constant + f * (linear / 2 + f * (square / 3 + f * cubic / 4)))
    return integral, constant + f * (linear + f * (square + f * cubic)), linear + f * (2 * square + 3 * f * cubic)


@_careful
def _solved(weights: np.ndarray, mass: float) -> tuple[int, float]:
    """The interval, and the fraction of it, up to which a B-spline has this mass."""
    interval = 0
    while interval < _N_KNOTS + _PAD - 1 and weights[interval] + _in_interval(weights, interval + 1, 0.0)[0] <= mass:
        mass -= weights[interval]
        interval += 1
    low, high, f = 0.0, 1.0, 0.5
    for _ in range(60):  # Newton's method, within a bracket
        integral, density, _ = _in_interval(weights, interval, f)
        low, high = (f, high) if integral < mass else (low, f)
        step = (mass - integral) / density
        if abs(step) < 1e-9:
            return interval, f + step
        f = f + step if low < f + step < high else (low + high) / 2
    return interval, f


@inner(forceinline=True)
def _total(values: np.ndarray, stop: int) -> float:
    total = 0.0
    for at in range(stop):
        total += values[at]
    return total


@jit
def new_memory() -> np.ndarray:
    return np.zeros((3, _N_KNOTS + 2 * _PAD))


@_careful
def quantile(splines: np.ndarray, handle: Any, z: float, mean: float, sd: float, memory: np.ndarray) -> Quantile:
    """The asymptote for `z`, in a population with this mean and SD."""
    # Where the knots lie: by the population times a Gaussian that stands in for the evidence.
    precision = 1 / (sd * sd)
    variance = 1 / (precision + handle.stand_in_precision)
    centre, centre_by_mean = variance * (precision * mean + handle.stand_in_pull), variance * precision
    centre_by_sd, log_scale_by_sd = 2 * centre_by_mean * (centre - mean) / sd, centre_by_mean / sd
    # The knots run inwards from the nearer tail, so that a small tail probability is not lost in 1 - p.
    side = 1.0 if z <= 0 else -1.0
    scale = side * np.sqrt(variance)

    weights, by_mean, by_sd, peak = memory[0], memory[1], memory[2], -np.inf
    for k in range(_N_KNOTS):
        knot = centre + scale * _KNOTS[k]
        (evidence, slope), pull = on_ladder(splines, handle, EVIDENCE, knot), precision * (knot - mean)
        weights[_PAD + k] = evidence - 0.5 * pull * (knot - mean) + _LOG_WIDTHS[k]
        by_mean[_PAD + k] = (slope - pull) * centre_by_mean + pull
        by_sd[_PAD + k] = (slope - pull) * (centre_by_sd + log_scale_by_sd * (knot - centre)) + pull * pull * sd
        peak = max(peak, weights[_PAD + k])
    for k in range(_PAD, _PAD + _N_KNOTS):
        weights[k] = exp(weights[k] - peak)
        by_mean[k] *= weights[k]
        by_sd[k] *= weights[k]

    tail, total = math.erfc(abs(z) / np.sqrt(2)) / 2, _total(weights, len(weights))
    interval, f = _solved(weights, tail * total)
    _, density, density_slope = _in_interval(weights, interval, f)
    even = _SPACING * (interval + f) - 1
    room = 1 - even * even
    distance, width = scale * _STRETCH * even / np.sqrt(room), scale * _STRETCH * _SPACING / (room * np.sqrt(room))
    place_by_z = side * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) * total / density
    jacobian_by_place = 3 * _SPACING * even / room - density_slope / density

    def moved(d_weights: np.ndarray) -> tuple[float, float]:
        """How the place among the knots, and the log Jacobian, change with the weights."""
        d_total, (d_integral, d_density, _) = _total(d_weights, len(d_weights)), _in_interval(d_weights, interval, f)
        d_place = (tail * d_total - _total(d_weights, interval) - d_integral) / density
        return d_place, d_total / total - d_density / density + jacobian_by_place * d_place

    (place_by_mean, jacobian_by_mean), (place_by_sd, jacobian_by_sd) = moved(by_mean), moved(by_sd)
    return Quantile(
        centre + distance,
        np.log(width * place_by_z),
        width * place_by_z,
        centre_by_mean + width * place_by_mean,
        centre_by_sd + log_scale_by_sd * distance + width * place_by_sd,
        jacobian_by_place * place_by_z - z,
        jacobian_by_mean,
        jacobian_by_sd + log_scale_by_sd,
    )
