"""A tile's responses: reading their numbers, their log-probability at each node, and the pullbacks of both."""

from typing import Any

import numpy as np

from bayesirt.compiling import inner
from bayesirt.marginal.fast.lanes import add_to, load, singles, store
from bayesirt.marginal.fast.singles import (
    add_four,
    add_multiple,
    dot,
    exp_minus,
    fill,
    gather_four,
    if_positive,
    log,
    magnitude,
)
from bayesirt.marginal.fast.tiles import CONSTANT, NONE, PERSONS, StandIns, Tiles, Work, to_logit

u32, u64 = np.uint32, np.uint64
# A factor is at most 2 to its number of terms, and at most 128. Their product must stay within single precision.
_MAX_DOUBLINGS, _MAX_OF_FACTOR = 100, 7


@inner
def read(tiles: Tiles, tile: Any, inputs: np.ndarray, work: Work) -> None:
    """Fill `work.fields`, `work.loads` and `work.known`."""
    fields, stride = work.fields, tiles.forms.n_fields * PERSONS
    for c in range(tile.first_column, tile.stop_column):
        for field in range(0, tiles.forms.forms[tiles.columns[c].form].n_fields, 4):
            at, four = (
                (c - tile.first_column) * stride + field * PERSONS,
                gather_four(inputs, tiles.records, c * PERSONS, field),
            )
            for k in range(4):
                store(fields, at + k * PERSONS, four[k])
    for c in range(tile.first_column, tile.stop_column):
        column, here, known = tiles.columns[c], c - tile.first_column, singles(0.0)
        for i in range(column.first_load, column.stop_load):
            its, at, value = tiles.loads[i], (i - tile.first_load) * PERSONS, load(tiles.covariates, i * PERSONS)
            if its.has_entry:
                value = value * _entries(tiles, i, inputs, work.loads, at)
            if its.field != NONE:
                value = value * load(fields, here * stride + its.field * PERSONS)
            store(work.loads, at, value)
            if i < column.first_effect:
                known = known + value
        store(work.known, here * PERSONS, known)


@inner(forceinline=True)
def _entries(tiles: Tiles, i: int, inputs: np.ndarray, room: np.ndarray, at: int) -> Any:
    """A load's entries of the person table, gathered by way of some room."""
    for lane in range(u64(PERSONS)):
        room[u64(at) + lane] = inputs[u32(tiles.entries[u64(i * PERSONS) + lane])]
    return load(room, at)


@inner
def pull_read(tiles: Tiles, tile: Any, inputs: np.ndarray, work: Work, d_work: Work, d_inputs: np.ndarray) -> None:
    stride, room = tiles.forms.n_fields * PERSONS, d_work.spare
    for c in range(tile.first_column, tile.stop_column):
        column, here = tiles.columns[c], c - tile.first_column
        for i in range(column.first_load, column.stop_load):
            its, is_known = tiles.loads[i], i < column.first_effect
            d_value = (
                load(d_work.known, here * PERSONS) if is_known else load(d_work.loads, (i - tile.first_load) * PERSONS)
            )
            d_value = d_value * load(tiles.covariates, i * PERSONS)
            if its.field != NONE:
                at = here * stride + its.field * PERSONS
                add_to(d_work.fields, at, d_value * _entries(tiles, i, inputs, room, 0) if its.has_entry else d_value)
                d_value = d_value * load(work.fields, at)
            if its.has_entry:
                store(room, 0, d_value)
                for lane in range(u64(PERSONS)):
                    d_inputs[u32(tiles.entries[u64(i * PERSONS) + lane])] += room[lane]
    for c in range(tile.first_column, tile.stop_column):
        for field in range(0, tiles.forms.forms[tiles.columns[c].form].n_fields, 4):
            at, d_fields = (c - tile.first_column) * stride + field * PERSONS, d_work.fields
            first, second = load(d_fields, at), load(d_fields, at + PERSONS)
            four = first, second, load(d_fields, at + 2 * PERSONS), load(d_fields, at + 3 * PERSONS)
            add_four(d_inputs, tiles.records, c * PERSONS, field, four)


@inner(forceinline=True)
def _take_logs(work: Work) -> None:
    for q in range(0, len(work.weights), PERSONS):
        add_to(work.weights, q, log(load(work.products, q)))
        store(work.products, q, 1.0)


@inner(forceinline=True)
def _add_softplus(power: float, start: int, work: Work) -> None:
    """Add a factor of one term, from its exponent x in `work.shares` and ``exp(-abs(x))`` in `work.spare`.

    One loop for this and the exponential would be too long for a processor to overlap its passes.
    """
    for q in range(0, len(work.weights), PERSONS):
        x, total = load(work.shares, start + q), 1.0 + load(work.spare, q)
        inverse = 1.0 / total
        store(work.shares, start + q, if_positive(x, inverse, 1.0 - inverse))
        add_to(work.weights, q, power * max(x, 0.0))
        store(work.products, q, load(work.products, q) * (total if power > 0 else inverse))


@inner(forceinline=True)
def _add_factor(power: float, n_terms: int, start: int, work: Work) -> None:
    """Add a factor of several terms, whose exponents are in `work.shares` from `start` on."""
    n, shares = len(work.weights), work.shares
    for q in range(start, start + n, PERSONS):
        top = singles(0.0)
        for at in range(q, q + n_terms * n, n):
            top = max(top, load(shares, at))
        total = exp_minus(top)
        for at in range(q, q + n_terms * n, n):
            term = exp_minus(top - load(shares, at))
            store(shares, at, term)
            total = total + term
        inverse = 1.0 / total
        for at in range(q, q + n_terms * n, n):
            store(shares, at, load(shares, at) * inverse)
        add_to(work.weights, q - start, power * top)
        store(work.products, q - start, load(work.products, q - start) * (total if power > 0 else inverse))


@inner
def add_responses(tiles: Tiles, tile: Any, work: Work) -> None:
    """Add each response's log-probability to the nodes' log weights, and fill `work.shares`."""
    forms, n, fields, effects = tiles.forms, len(work.weights), work.fields, work.effects
    weights, products, shares = work.weights, work.products, work.shares
    constant, share_at, doublings = singles(0.0), 0, 0
    fill(products, 0, 1.0, n)
    for c in range(tile.first_column, tile.stop_column):
        column, here = tiles.columns[c], c - tile.first_column
        form, known = forms.forms[column.form], load(work.known, here * PERSONS)
        constant = constant + load(fields, (here * forms.n_fields + CONSTANT) * PERSONS)
        # The loops below read two effects. Any more are added up beforehand in the spare slot.
        i, last = column.first_effect, column.stop_load - 1
        first, first_at = load(work.loads, (i - tile.first_load) * PERSONS), tiles.loads[i].slot * n
        second, second_at = load(work.loads, (last - tile.first_load) * PERSONS), tiles.loads[last].slot * n
        if last == i:
            second = singles(0.0)
        elif last > i + 1:
            second, second_at = singles(1.0), tile.n_slots * n
            fill(effects, second_at, 0.0, n)
            for j in range(i + 1, last + 1):
                further = load(work.loads, (j - tile.first_load) * PERSONS)
                add_multiple(effects, second_at, further, effects, tiles.loads[j].slot * n, n)

        field_at = (here * forms.n_fields + forms.first_term) * PERSONS
        for f in range(form.first_factor, form.stop_factor):
            power, n_terms = forms.factors[f].power, forms.factors[f].n_terms
            for _ in range(n_terms):
                slope = load(fields, field_at)
                at_zero = load(fields, field_at + PERSONS) + slope * known
                by_first, by_second = slope * first, slope * second
                for q in range(0, n, PERSONS):
                    x = at_zero + by_first * load(effects, first_at + q) + by_second * load(effects, second_at + q)
                    store(shares, share_at + q, x)
                    if n_terms == 1:
                        store(work.spare, q, exp_minus(magnitude(x)))
                field_at, share_at = field_at + 2 * PERSONS, share_at + n
            if n_terms > 1:
                _add_factor(power, n_terms, share_at - n_terms * n, work)
            else:
                _add_softplus(power, share_at - n, work)
            doublings += min(n_terms, _MAX_OF_FACTOR)
            if doublings > _MAX_DOUBLINGS:
                _take_logs(work)
                doublings = 0
    _take_logs(work)
    for q in range(0, n, PERSONS):
        add_to(weights, q, constant)


@inner
def pull_responses(tiles: Tiles, tile: Any, work: Work, d_work: Work) -> None:
    """From the nodes' normalised weights, fill the gradients by the fields, the loads, `known` and the effects."""
    forms, n, fields, d_fields = tiles.forms, len(work.weights), work.fields, d_work.fields
    weights, shares, effects, d_effects = work.weights, work.shares, work.effects, d_work.effects
    total, share_at = singles(0.0), 0
    for q in range(0, n, PERSONS):
        total = total + load(weights, q)
    fill(d_effects, 0, 0.0, tile.n_slots * n)
    for c in range(tile.first_column, tile.stop_column):
        column, here = tiles.columns[c], c - tile.first_column
        form, known, d_known = forms.forms[column.form], load(work.known, here * PERSONS), singles(0.0)
        field_at = here * forms.n_fields * PERSONS
        fill(d_fields, field_at, 0.0, forms.first_term * PERSONS)
        store(d_fields, field_at + CONSTANT * PERSONS, total)
        for i in range(column.first_effect, column.stop_load):
            store(d_work.loads, (i - tile.first_load) * PERSONS, 0.0)
        field_at += forms.first_term * PERSONS
        for f in range(form.first_factor, form.stop_factor):
            power = forms.factors[f].power
            for _ in range(forms.factors[f].n_terms):
                slope, d_slope, mean = power * load(fields, field_at), singles(0.0), singles(0.0)
                for i in range(column.first_effect, column.stop_load):
                    at, effect_at = (i - tile.first_load) * PERSONS, tiles.loads[i].slot * n
                    its, mean, with_effect = load(work.loads, at), singles(0.0), singles(0.0)
                    by_effect = slope * its
                    for q in range(0, n, PERSONS):
                        weighted = load(weights, q) * load(shares, share_at + q)
                        mean, with_effect = mean + weighted, with_effect + weighted * load(effects, effect_at + q)
                        add_to(d_effects, effect_at + q, by_effect * weighted)
                    add_to(d_work.loads, at, slope * with_effect)
                    d_slope = d_slope + its * with_effect
                store(d_fields, field_at, power * (d_slope + known * mean))
                store(d_fields, field_at + PERSONS, power * mean)
                d_known, field_at, share_at = d_known + slope * mean, field_at + 2 * PERSONS, share_at + n
        fill(d_fields, field_at, 0.0, -form.n_fields % 4 * PERSONS)  # those that `read` took along
        store(d_work.known, here * PERSONS, d_known)


@inner
def improve_stand_ins(tiles: Tiles, tile: Any, work: Work, step: float, stand_ins: StandIns) -> None:
    """Move each towards the regression, over the nodes, of its response's slope on what the item sees.

    Under the posterior's weights that matches its mean and variance. The mean curvature would be too sharp at a cliff.
    """
    forms, n, weights, effects, slopes = tiles.forms, len(work.weights), work.weights, work.effects, work.spare
    seen, share_at = tile.n_slots * n, 0
    for c in range(tile.first_column, tile.stop_column):
        column, here = tiles.columns[c], c - tile.first_column
        fill(effects, seen, 0.0, n)
        for i in range(column.first_effect, column.stop_load):
            its = load(work.loads, (i - tile.first_load) * PERSONS)
            add_multiple(effects, seen, its, effects, tiles.loads[i].slot * n, n)
        fill(slopes, 0, 0.0, n)
        form, field_at = forms.forms[column.form], (here * forms.n_fields + forms.first_term) * PERSONS
        for f in range(form.first_factor, form.stop_factor):
            for _ in range(forms.factors[f].n_terms):
                add_multiple(slopes, 0, forms.factors[f].power * load(work.fields, field_at), work.shares, share_at, n)
                field_at, share_at = field_at + 2 * PERSONS, share_at + n
        mean, slope = dot(weights, 0, effects, seen, n), dot(weights, 0, slopes, 0, n)
        variance, fall = singles(1e-6), singles(0.0)
        for q in range(0, n, PERSONS):
            apart = load(effects, seen + q) - mean
            variance = variance + load(weights, q) * apart * apart
            fall = fall - load(weights, q) * apart * (load(slopes, q) - slope)
        bend, at = max(fall / variance, 0.0), c * PERSONS  # that of a lucky guess curves the other way
        intercept_at, share = to_logit(tiles, tile, c, work.fields)
        pull = slope + bend * (mean + load(work.known, here * PERSONS) + share * load(work.fields, intercept_at))
        add_to(stand_ins.pull, at, step * (pull - load(stand_ins.pull, at)))
        add_to(stand_ins.bend, at, step * (bend - load(stand_ins.bend, at)))
