"""The log-probability of a tile's responses at each node, from the factors of their forms, and its pullback."""

from typing import Any

from bayesirt.compiling import inner
from bayesirt.marginal.fast.columns import n_varying_fields
from bayesirt.marginal.fast.lanes import add_to, all_below, load, singles, store
from bayesirt.marginal.fast.placement import steepness
from bayesirt.marginal.fast.singles import (
    LN2,
    add_multiple,
    dot,
    exp_both,
    exp_minus,
    fill,
    if_positive,
    log,
    magnitude,
    split,
)
from bayesirt.marginal.fast.tiles import CONSTANT, PERSONS, StandIns, Tiles, Work, at_nodes, to_logit

# The largest offset that `_add_logistic` takes, and how many factors that large stay within single precision.
_MAX_OFFSET, _MAX_FACTORS = 20.0, 4
_LOGISTIC_VARIANCE = 1.702**2  # of the normal that is most like it


@inner(forceinline=True)
def _see(tiles: Tiles, tile: Any, c: int, work: Work) -> None:
    """Fill `work.seen` for a column."""
    star, first, stop = len(work.seen), tiles.columns[c].first_effect, tiles.columns[c].stop_load
    its, effect_at = load(work.loads, (first - tile.first_load) * PERSONS), tiles.loads[first].slot * star
    for q in range(0, star, PERSONS):
        store(work.seen, q, its * load(work.effects, effect_at + q))
    for i in range(first + 1, stop):
        its = load(work.loads, (i - tile.first_load) * PERSONS)
        add_multiple(work.seen, 0, its, work.effects, tiles.loads[i].slot * star, star)
    add_to(work.seen, 0, load(work.known, (c - tile.first_column) * PERSONS))


@inner(forceinline=True)
def _multiply(work: Work, q: int, power: float, factor: Any) -> None:
    """`work.products` are of the factors' inverses, since most powers are -1."""
    product = load(work.products, q)
    store(work.products, q, product * factor if power < 0 else product / factor)


@inner(forceinline=True)
def _exponentiate(work: Work) -> bool:
    """Fill `work.spare` with the exponential of each node's offset in `work.seen`. Gives whether none is too large."""
    half, largest = len(work.weights) // 2, singles(0.0)
    for q in range(0, half, PERSONS):
        offset = load(work.seen, PERSONS + q)
        up, down = exp_both(offset)
        store(work.spare, q, up)
        store(work.spare, half + q, down)
        largest = max(largest, magnitude(offset))
    return all_below(largest, _MAX_OFFSET)


@inner(forceinline=True)
def _add_logistic(power: float, slope: Any, intercept: Any, share_at: int, work: Work) -> Any:
    """Add a factor of one term, but for the part of its log that all nodes share, which is returned.

    The term at a node is that at the centre times the exponential of the node's offset, which `work.spare` has.
    """
    exponent, half = intercept + slope * load(work.seen, 0), len(work.weights) // 2
    small = exp_minus(magnitude(exponent))
    one, term = if_positive(exponent, small, singles(1.0)), if_positive(exponent, singles(1.0), small)
    rising, falling = term * max(slope, 0.0), term * max(-1.0 * slope, 0.0)
    for q in range(0, half, PERSONS):
        up, down = load(work.spare, q), load(work.spare, half + q)
        ahead, behind = rising * up + falling * down, rising * down + falling * up
        store(work.shares, share_at + q, ahead / (one + ahead))
        store(work.shares, share_at + half + q, behind / (one + behind))
        _multiply(work, q, power, one + ahead)
        _multiply(work, half + q, power, one + behind)
    return power * max(exponent, 0.0)


@inner(forceinline=True)
def _add_factor(power: float, n_terms: int, start: int, work: Work) -> None:
    """Add any factor, whose terms' exponents are in `work.shares` from `start` on."""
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
        _multiply(work, q - start, power, total)


@inner(forceinline=True)
def _carry(work: Work) -> None:
    """Move the products' powers of 2 into the log weights."""
    for q in range(0, len(work.weights), PERSONS):
        mantissa, exponent = split(load(work.products, q))
        store(work.products, q, mantissa)
        add_to(work.weights, q, -LN2 * exponent)


@inner
def add_responses(tiles: Tiles, tile: Any, work: Work) -> Any:
    """Add each response's log-probability to the nodes' log weights, and fill `work.shares`.

    The part that all nodes share is returned instead.
    """
    forms, n, fields, spare = tiles.forms, len(work.weights), work.fields, work.spare
    shared, share_at, n_factors = singles(0.0), 0, 0
    fill(work.products, 0, 1.0, n)
    for c in range(tile.first_column, tile.stop_column):
        form, record_at = forms.forms[tiles.columns[c].form], (c - tile.first_column) * forms.n_fields * PERSONS
        shared = shared + load(fields, record_at + CONSTANT * PERSONS)
        _see(tiles, tile, c, work)
        is_quick = form.is_logistic != 0 and _exponentiate(work)
        if not is_quick:
            at_nodes(work.seen, spare)
        term_at = record_at + forms.first_term * PERSONS
        for f in range(form.first_factor, form.stop_factor):
            power, n_terms = forms.factors[f].power, forms.factors[f].n_terms
            for _ in range(n_terms):
                intercept, slope = load(fields, term_at), load(fields, term_at + form.n_terms * PERSONS)
                if is_quick:
                    shared = shared + _add_logistic(power, slope, intercept, share_at, work)
                else:
                    for q in range(0, n, PERSONS):
                        store(work.shares, share_at + q, intercept + slope * load(spare, q))
                term_at, share_at = term_at + PERSONS, share_at + n
            if not is_quick:
                _add_factor(power, n_terms, share_at - n_terms * n, work)
            n_factors += 1
            if n_factors % _MAX_FACTORS == 0:
                _carry(work)
    for q in range(0, n, PERSONS):
        add_to(work.weights, q, -1.0 * log(load(work.products, q)))
    return shared


@inner
def pull_responses(tiles: Tiles, tile: Any, work: Work, d_work: Work) -> None:
    """From the nodes' normalised weights, fill the gradients by the fields, the loads, `known` and the effects."""
    forms, half, star = tiles.forms, len(work.weights) // 2, len(work.seen)
    weights, shares, d_fields, d_seen = work.weights, work.shares, d_work.fields, d_work.seen
    total, share_at = singles(0.0), 0
    for q in range(0, 2 * half, PERSONS):
        total = total + load(weights, q)
    fill(d_work.effects, 0, 0.0, tile.n_slots * star)
    fill(d_seen, 0, 0.0, star)
    for c in range(tile.first_column, tile.stop_column):
        column, record_at = tiles.columns[c], (c - tile.first_column) * forms.n_fields * PERSONS
        form, term_at = forms.forms[column.form], record_at + forms.first_term * PERSONS
        for at in range(record_at, record_at + n_varying_fields(tiles, c) * PERSONS, 4 * PERSONS):
            fill(d_fields, at, 0.0, 4 * PERSONS)  # as `pull_read` takes them
        store(d_fields, record_at + CONSTANT * PERSONS, total)
        if not form.is_logistic:
            _see(tiles, tile, c, work)
        for f in range(form.first_factor, form.stop_factor):
            power = forms.factors[f].power
            for _ in range(forms.factors[f].n_terms):
                slope_at = term_at + form.n_terms * PERSONS
                slope, mean, with_offset = power * load(work.fields, slope_at), singles(0.0), singles(0.0)
                for q in range(0, half, PERSONS):
                    ahead = load(weights, q) * load(shares, share_at + q)
                    behind = load(weights, half + q) * load(shares, share_at + half + q)
                    mean = mean + (ahead + behind)
                    add_to(d_seen, PERSONS + q, slope * (ahead - behind))
                    if not form.is_logistic:
                        with_offset = with_offset + (ahead - behind) * load(work.seen, PERSONS + q)
                add_to(d_seen, 0, slope * mean)
                store(d_fields, term_at, power * mean)
                if not form.is_logistic:
                    store(d_fields, slope_at, power * (mean * load(work.seen, 0) + with_offset))
                term_at, share_at = term_at + PERSONS, share_at + 2 * half
        store(d_work.known, (c - tile.first_column) * PERSONS, load(d_seen, 0))
        _pull_seen(tiles, tile, c, work, d_work)


@inner(forceinline=True)
def _pull_seen(tiles: Tiles, tile: Any, c: int, work: Work, d_work: Work) -> None:
    """The pullback of `_see`, which leaves `d_work.seen` at 0 for the next column."""
    star, stop = len(work.seen), tiles.columns[c].stop_load
    for i in range(tiles.columns[c].first_effect, stop):
        at, effect_at = (i - tile.first_load) * PERSONS, tiles.loads[i].slot * star
        its, d_load = load(work.loads, at), singles(0.0)
        for q in range(0, star, PERSONS):
            d_seen = load(d_work.seen, q)
            d_load = d_load + d_seen * load(work.effects, effect_at + q)
            add_to(d_work.effects, effect_at + q, its * d_seen)
            if i == stop - 1:
                store(d_work.seen, q, 0.0)
        store(d_work.loads, at, d_load)


@inner
def improve_stand_ins(tiles: Tiles, tile: Any, work: Work, step: float, stand_ins: StandIns) -> None:
    """Move each towards the regression, over the nodes, of its response's slope on what the item sees.

    Under the posterior's weights that matches its mean and variance. The mean curvature would be too sharp at a cliff.
    """
    forms, n, weights, seen, slopes = tiles.forms, len(work.weights), work.weights, work.products, work.spare
    share_at = 0
    for c in range(tile.first_column, tile.stop_column):
        _see(tiles, tile, c, work)
        at_nodes(work.seen, seen)
        fill(slopes, 0, 0.0, n)
        form, (intercept_at, share) = forms.forms[tiles.columns[c].form], to_logit(tiles, tile, c, work.fields)
        slope_at = intercept_at + form.n_terms * PERSONS
        for f in range(form.first_factor, form.stop_factor):
            for _ in range(forms.factors[f].n_terms):
                add_multiple(slopes, 0, forms.factors[f].power * load(work.fields, slope_at), work.shares, share_at, n)
                slope_at, share_at = slope_at + PERSONS, share_at + n
        mean, slope = dot(weights, 0, seen, 0, n), dot(weights, 0, slopes, 0, n)
        variance, fall = singles(1e-6), singles(0.0)
        for q in range(0, n, PERSONS):
            apart = load(seen, q) - mean
            variance = variance + load(weights, q) * apart * apart
            fall = fall - load(weights, q) * apart * (load(slopes, q) - slope)
        bend, at = max(fall / variance, 0.0), c * PERSONS  # that of a lucky guess curves the other way
        pull = slope + bend * (mean + share * load(work.fields, intercept_at))
        add_to(stand_ins.pull, at, step * (pull - load(stand_ins.pull, at)))
        add_to(stand_ins.bend, at, step * (bend - load(stand_ins.bend, at)))
        blur, its_steepness = variance / _LOGISTIC_VARIANCE, steepness(tiles, tile, c, work)
        store(stand_ins.damping, at, blur / (1.0 + blur) / max(its_steepness, 1e-6))
        store(stand_ins.steepness, at, its_steepness)
