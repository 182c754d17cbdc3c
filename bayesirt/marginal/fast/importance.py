"""The integral over several effects of one person, by importance sampling around their posterior mode."""

from typing import NamedTuple

import numpy as np

from bayesirt.compiling import fast
from bayesirt.marginal.fast import machine
from bayesirt.marginal.fast.at_points import AtPoints, sum_responses
from bayesirt.marginal.fast.boundary import unpack
from bayesirt.marginal.fast.lanes import WIDTH, add_to, load, repeated, store
from bayesirt.marginal.fast.machine import ABILITY, FIRST_CATEGORY

_MAX_NEWTON = 30
_PROBE = 1e-4  # the change in ability over which a response's curvature is measured
_NEAR_ENOUGH = 0.3  # a Newton step, in posterior SDs


class Loadings(NamedTuple):
    """A response's ability is `base` plus its `loadings` times the person's standard normal effects in `slots`."""

    person: np.ndarray
    base: np.ndarray
    slots: np.ndarray  # [response, term]
    loadings: np.ndarray  # [response, term]
    n_effects: np.ndarray  # of each person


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


@fast
def _newton_step(mode: np.ndarray, factor: np.ndarray, step: np.ndarray, n: int) -> bool:
    """Move a mode, given the precision in `factor` and the gradient in `step`. Returns whether it has settled."""
    _cholesky(factor, n)
    length = 0.0
    for i in range(n):
        for k in range(i):
            step[i, 0] -= factor[i, k] * step[k, 0]
        step[i, 0] /= factor[i, i]
        length += step[i, 0] ** 2
    _solve_upper(factor, n, step)
    for i in range(n):
        mode[i] += step[i, 0] / max(1.0, np.sqrt(length) / 3)
    return np.sqrt(length) < _NEAR_ENOUGH


@fast
def find_modes(constants: np.ndarray, items: np.ndarray, model: Loadings, modes: np.ndarray) -> np.ndarray:
    """Move ``modes[person, effect]`` near the posterior modes. Returns the Cholesky factors of the precisions there.

    The `constants` are those of `AtPoints`, in which each response is its own source.
    """
    data, (n_persons, width), n_terms = unpack(constants, AtPoints), modes.shape, model.slots.shape[1]
    factors, steps = np.zeros((n_persons, width, width)), np.empty((n_persons, width, 1))
    is_settled, d_items = np.zeros(n_persons, np.bool_), np.zeros(items.shape)
    for _ in range(_MAX_NEWTON):
        ability = model.base.copy()
        for r, p in enumerate(model.person):
            for j in range(n_terms):
                ability[r] += model.loadings[r, j] * modes[p, model.slots[r, j]]
        slope, slope_beyond = np.zeros(len(ability)), np.zeros(len(ability))
        sum_responses(data.tapes, data.responses, items, ability, d_items, slope)
        sum_responses(data.tapes, data.responses, items, ability + _PROBE, d_items, slope_beyond)

        for p in range(n_persons):
            for i in range(0 if is_settled[p] else width):
                steps[p, i, 0] = -modes[p, i]
                for k in range(width):
                    factors[p, i, k] = i == k
        for r, p in enumerate(model.person):
            bend = max((slope[r] - slope_beyond[r]) / _PROBE, 0.0)
            for j in range(0 if is_settled[p] else n_terms):
                steps[p, model.slots[r, j], 0] += model.loadings[r, j] * slope[r]
                for k in range(n_terms):
                    factors[p, model.slots[r, j], model.slots[r, k]] += (
                        bend * model.loadings[r, j] * model.loadings[r, k]
                    )
        for p in range(n_persons):
            is_settled[p] = is_settled[p] or _newton_step(modes[p], factors[p], steps[p], model.n_effects[p])
        if is_settled.all():
            break
    return factors


@fast
def weigh_points(
    constants: np.ndarray,
    items: np.ndarray,
    model: Loadings,
    modes: np.ndarray,
    factors: np.ndarray,
    normals: np.ndarray,
    points: np.ndarray,
    log_weights: np.ndarray,
) -> None:
    """Fill ``points[person, effect, sample]`` and their log weights, whose mean weight is the likelihood.

    The number of samples must be a multiple of the lanes, and within the machine's batch.
    """
    data, n_samples = unpack(constants, AtPoints), normals.shape[1]
    for p, n in enumerate(model.n_effects):
        # A little wider than the Laplace approximation, whose tails are too light.
        widen, sample, weight = 1 + 0.15 / np.sqrt(max(n, 1)), points[p], log_weights[p]
        weight[:] = 0.0
        for i in range(n):
            log_scale = np.log(widen / factors[p, i, i])
            for m in range(n_samples):
                sample[i, m] = widen * normals[i, m]
                weight[m] += 0.5 * normals[i, m] ** 2 + log_scale
        _solve_upper(factors[p], n, sample)
        for i in range(n):
            for m in range(n_samples):
                sample[i, m] += modes[p, i]
                weight[m] -= 0.5 * sample[i, m] ** 2

    tapes, responses, rows = data.tapes, data.responses, data.responses.rows
    values, _ = machine.new_memory(tapes)
    for cell in range(items.shape[1]):
        for row in range(rows.cell_starts[cell], rows.cell_starts[cell + 1]):
            tape = tapes.tapes[tapes.first_tape[cell] + FIRST_CATEGORY + rows.score[row]]
            machine.forward(tapes.steps, tape.start, tape.per_ability, WIDTH, items, cell, values)
            for r in responses.source[responses.row_starts[row] : responses.row_starts[row + 1]]:
                p = model.person[r]
                for q in range(0, n_samples, WIDTH):
                    ability = repeated(model.base[r])
                    for j in range(model.slots.shape[1]):
                        effect = (p * points.shape[1] + model.slots[r, j]) * n_samples
                        ability = ability + model.loadings[r, j] * load(points, effect + q)
                    store(values, ABILITY + q, ability)
                machine.forward(tapes.steps, tape.per_ability, tape.stop, n_samples, items, cell, values)
                for q in range(0, n_samples, WIDTH):
                    add_to(log_weights, p * n_samples + q, load(values, tape.result + q))
