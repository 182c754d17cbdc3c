"""Placing a tile's nodes, where each person's posterior would lie if the stand-ins were their likelihood.

With the population's Cholesky factor L, the effects are ``L @ standard``. The stand-ins give `standard` the precision
``I + L.T @ bend @ L``, whose own factor turns the points into nodes. Nothing here divides by an SD, so one of 0 or a
correlation of 1 does no harm. The stand-ins are functions of the items' logits, so the nodes follow the items too.
"""

from typing import Any

import numpy as np

from bayesirt.compiling import inner
from bayesirt.marginal.fast.lanes import add_to, load, singles, store, sum_of
from bayesirt.marginal.fast.singles import add_multiple, dot, fill, log, sqrt
from bayesirt.marginal.fast.tiles import PERSONS, StandIns, Tiles, Work, to_logit


@inner(forceinline=True)
def _at(row: int, column: int, size: int) -> int:
    return (row * size + column) * PERSONS


@inner(forceinline=True)
def steepness(tiles: Tiles, tile: Any, c: int, work: Work) -> Any:
    """That of a column; see `StandIns`."""
    total = singles(0.0)
    for i in range(tiles.columns[c].first_effect, tiles.columns[c].stop_load):
        its = load(work.loads, (i - tile.first_load) * PERSONS)
        total = total + its * its
    return total


@inner(forceinline=True)
def _damped(tiles: Tiles, tile: Any, c: int, stand_ins: StandIns, work: Work) -> tuple[Any, Any, Any]:
    """A column's pull and bend on its logit as it now is, and the square of the factor on that logit."""
    steeper = steepness(tiles, tile, c, work) - load(stand_ins.steepness, c * PERSONS)
    squared = 1.0 / (1.0 + load(stand_ins.damping, c * PERSONS) * steeper)
    return sqrt(squared) * load(stand_ins.pull, c * PERSONS), squared * load(stand_ins.bend, c * PERSONS), squared


@inner
def add_stand_ins(tiles: Tiles, tile: Any, stand_ins: StandIns, work: Work) -> None:
    """Fill `work.pull` and `work.bend`."""
    size = tile.n_slots
    fill(work.pull, 0, 0.0, size * PERSONS)
    fill(work.bend, 0, 0.0, size * size * PERSONS)
    for c in range(tile.first_column, tile.stop_column):
        column, (at_zero, bend, _) = tiles.columns[c], _damped(tiles, tile, c, stand_ins, work)
        intercept_at, share = to_logit(tiles, tile, c, work.fields)
        known = load(work.known, (c - tile.first_column) * PERSONS) + share * load(work.fields, intercept_at)
        pull = at_zero - bend * known
        for i in range(column.first_effect, column.stop_load):
            slot, first = tiles.loads[i].slot, load(work.loads, (i - tile.first_load) * PERSONS)
            add_to(work.pull, slot * PERSONS, first * pull)
            for j in range(column.first_effect, column.stop_load):
                second = load(work.loads, (j - tile.first_load) * PERSONS)
                add_to(work.bend, _at(slot, tiles.loads[j].slot, size), bend * first * second)


@inner
def pull_stand_ins(tiles: Tiles, tile: Any, stand_ins: StandIns, work: Work, d_work: Work) -> None:
    size = tile.n_slots
    for c in range(tile.first_column, tile.stop_column):
        column, here = tiles.columns[c], (c - tile.first_column) * PERSONS
        at_zero, bend, squared = _damped(tiles, tile, c, stand_ins, work)
        intercept_at, share = to_logit(tiles, tile, c, work.fields)
        known = load(work.known, here) + share * load(work.fields, intercept_at)
        pull, d_pull, d_bend = at_zero - bend * known, singles(0.0), singles(0.0)
        for i in range(column.first_effect, column.stop_load):
            slot, at, d_bent = tiles.loads[i].slot, (i - tile.first_load) * PERSONS, singles(0.0)
            its, d_pulled = load(work.loads, at), load(d_work.pull, slot * PERSONS)
            for j in range(column.first_effect, column.stop_load):
                second = load(work.loads, (j - tile.first_load) * PERSONS)
                d_bent = d_bent + load(d_work.bend, _at(slot, tiles.loads[j].slot, size)) * second
            add_to(d_work.loads, at, d_pulled * pull + 2.0 * bend * d_bent)
            d_pull, d_bend = d_pull + its * d_pulled, d_bend + its * d_bent
        d_log_factor = d_pull * at_zero + 2.0 * bend * (d_bend - d_pull * known)
        by_load = -1.0 * d_log_factor * squared * load(stand_ins.damping, c * PERSONS)
        for i in range(column.first_effect, column.stop_load):
            at = (i - tile.first_load) * PERSONS
            add_to(d_work.loads, at, by_load * load(work.loads, at))
        add_to(d_work.known, here, -1.0 * bend * d_pull)
        add_to(d_work.fields, intercept_at, -1.0 * share * bend * d_pull)


@inner
def factorise(slots: np.ndarray, inputs: np.ndarray, work: Work) -> None:
    """Fill `work.factor` and `work.centre`."""
    size, factor, centre = len(slots), work.factor, work.centre
    row = size * PERSONS
    # `bend` is symmetric, so `half_turned` is kept transposed, and all of this works on whole rows.
    fill(work.half_turned, 0, 0.0, size * row)
    fill(factor, 0, 0.0, size * row)
    fill(centre, 0, 0.0, row)
    for d in range(size):
        for c in range(slots[d].first, d + 1):
            entry = inputs[slots[d].factor_at + c - slots[d].first]
            add_multiple(work.half_turned, c * row, entry, work.bend, d * row, row)
            add_to(centre, c * PERSONS, entry * load(work.pull, d * PERSONS))
    for d in range(size):
        for c in range(slots[d].first, d + 1):
            entry = inputs[slots[d].factor_at + c - slots[d].first]
            for i in range(c, size):
                add_to(factor, _at(i, c, size), entry * load(work.half_turned, _at(i, d, size)))
    for i in range(size):
        for j in range(i + 1):
            rest = load(factor, _at(i, j, size)) - dot(factor, i * row, factor, j * row, j * PERSONS)
            found = 1.0 / sqrt(max(rest, 0.0) + 1.0) if i == j else rest * load(factor, _at(j, j, size))
            store(factor, _at(i, j, size), found)
        rest = load(centre, i * PERSONS) - dot(factor, i * row, centre, 0, i * PERSONS)
        store(centre, i * PERSONS, rest * load(factor, _at(i, i, size)))


@inner
def pull_factor(slots: np.ndarray, inputs: np.ndarray, work: Work, d_work: Work, d_inputs: np.ndarray) -> None:
    """`factorise`, last line first. `d_work.factor` is by the factor itself, not by its inverted diagonal."""
    size, factor, d_factor, d_centre = len(slots), work.factor, d_work.factor, d_work.centre
    row = size * PERSONS
    for i in range(size - 1, -1, -1):
        d_rest = load(d_centre, i * PERSONS) * load(factor, _at(i, i, size))
        store(d_centre, i * PERSONS, d_rest)
        add_multiple(d_centre, 0, -1.0 * d_rest, factor, i * row, i * PERSONS)
        add_multiple(d_factor, i * row, -1.0 * d_rest, work.centre, 0, (i + 1) * PERSONS)
        for j in range(i, -1, -1):
            d_rest = load(d_factor, _at(i, j, size)) * load(factor, _at(j, j, size)) * (0.5 if i == j else 1.0)
            if i != j:
                add_to(d_factor, _at(j, j, size), -1.0 * d_rest * load(factor, _at(i, j, size)))
            add_multiple(d_factor, i * row, -1.0 * d_rest, factor, j * row, j * PERSONS)
            add_multiple(d_factor, j * row, -1.0 * d_rest, factor, i * row, j * PERSONS)
            # What is left here is the gradient by the precision, shared between its two triangles.
            store(d_factor, _at(i, j, size), d_rest * (1.0 if i == j else 0.5))
            store(d_factor, _at(j, i, size), d_rest * (1.0 if i == j else 0.5))
    fill(d_work.half_turned, 0, 0.0, size * row)
    fill(d_work.bend, 0, 0.0, size * row)
    fill(d_work.pull, 0, 0.0, row)
    for d in range(size):
        for c in range(slots[d].first, d + 1):
            at = slots[d].factor_at + c - slots[d].first
            d_entry = load(work.pull, d * PERSONS) * load(d_centre, c * PERSONS)
            for i in range(size):
                d_precision = load(d_factor, _at(c, i, size))
                d_entry = d_entry + 2.0 * d_precision * load(work.half_turned, _at(i, d, size))
                add_to(d_work.half_turned, _at(i, d, size), inputs[at] * d_precision)
            d_inputs[at] += sum_of(d_entry)
            add_to(d_work.pull, d * PERSONS, inputs[at] * load(d_centre, c * PERSONS))
    for d in range(size):
        for c in range(slots[d].first, d + 1):
            entry = inputs[slots[d].factor_at + c - slots[d].first]
            add_multiple(d_work.bend, d * row, entry, d_work.half_turned, c * row, row)


@inner
def place(slots: np.ndarray, inputs: np.ndarray, points: np.ndarray, log_weights: np.ndarray, work: Work) -> None:
    """Fill the effects' stars, and start each node's log weight with the population's density over the stand-in's."""
    size, half, star, standard = len(slots), len(work.weights) // 2, len(work.seen), work.standard
    at_centre = singles(0.0)
    for i in range(size - 1, -1, -1):
        inverse = load(work.factor, _at(i, i, size))
        for q in range(0, star, PERSONS):
            rest = load(points, i * half + q - PERSONS) if q else load(work.centre, i * PERSONS)
            for k in range(i + 1, size):
                rest = rest - load(work.factor, _at(k, i, size)) * load(standard, k * star + q)
            store(standard, i * star + q, rest * inverse)
        at_centre = at_centre + log(inverse) - 0.5 * load(standard, i * star) * load(standard, i * star)
    for q in range(0, half, PERSONS):
        squares, cross = singles(0.0), singles(0.0)
        for i in range(size):
            point, offset = load(points, i * half + q), load(standard, i * star + PERSONS + q)
            squares, cross = squares + (point * point - offset * offset), cross + load(standard, i * star) * offset
        shared = at_centre + log_weights[q // PERSONS] + 0.5 * squares
        store(work.weights, q, shared - cross)
        store(work.weights, half + q, shared + cross)
    fill(work.effects, 0, 0.0, size * star)
    for d in range(size):
        for c in range(slots[d].first, d + 1):
            entry = inputs[slots[d].factor_at + c - slots[d].first]
            add_multiple(work.effects, d * star, entry, standard, c * star, star)


@inner
def pull_nodes(slots: np.ndarray, inputs: np.ndarray, work: Work, d_work: Work, d_inputs: np.ndarray) -> None:
    """The pullback of `place`. The gradient by a node's log weight is its weight, normalised."""
    size, half, star = len(slots), len(work.weights) // 2, len(work.seen)
    standard, d_standard, total = work.standard, d_work.standard, singles(0.0)
    for q in range(0, 2 * half, PERSONS):
        total = total + load(work.weights, q)
    for i in range(size):
        centre, mean_offset = load(standard, i * star), singles(0.0)
        for q in range(0, half, PERSONS):
            ahead, behind, at = load(work.weights, q), load(work.weights, half + q), i * star + PERSONS + q
            mean_offset = mean_offset + (ahead - behind) * load(standard, at)
            store(d_standard, at, (behind - ahead) * centre - (ahead + behind) * load(standard, at))
        store(d_standard, i * star, -1.0 * (total * centre + mean_offset))
    for d in range(size):
        for c in range(slots[d].first, d + 1):
            at = slots[d].factor_at + c - slots[d].first
            d_inputs[at] += sum_of(dot(d_work.effects, d * star, standard, c * star, star))
            add_multiple(d_standard, c * star, inputs[at], d_work.effects, d * star, star)
    for i in range(size):
        inverse = load(work.factor, _at(i, i, size))
        for q in range(0, star, PERSONS):
            d_rest = load(d_standard, i * star + q)
            for k in range(i):
                d_rest = d_rest - load(work.factor, _at(i, k, size)) * load(d_standard, k * star + q)
            store(d_standard, i * star + q, d_rest * inverse)
        store(d_work.centre, i * PERSONS, load(d_standard, i * star))
        for k in range(i, size):
            store(d_work.factor, _at(k, i, size), -1.0 * dot(standard, k * star, d_standard, i * star, star))
        add_to(d_work.factor, _at(i, i, size), -1.0 * total * inverse)
