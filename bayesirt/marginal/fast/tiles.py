"""How the kernel for persons' own nodes holds the responses: in tiles of 16 persons, one to a lane.

A tile's column has one response of each of its persons, all of one form and reading the same effects. Where a person
has no such response the lane has a row whose probability is 1.

What a response's item sees is a sum of loads. A load is a covariate, perhaps times a field of the row's record, perhaps
times an entry of the person table, and perhaps times the effect in one of the person's slots.

The nodes lie in mirrored pairs, ahead of a centre and behind it. So whatever is linear in the effects is kept as a
star: its value at the centre, and then each pair's offset from that.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from bayesirt.compiling import inner, jit, view
from bayesirt.marginal.fast.boundary import Ints, Singles
from bayesirt.marginal.fast.lanes import SINGLE_WIDTH, aligned_empty, load, store

PERSONS = SINGLE_WIDTH
NONE = -1
# A row's record is the constant, a weight for each of the item's traits, the terms' intercepts, and last their slopes.
CONSTANT, FIRST_WEIGHT = 0, 1
NO_TERM = -1000.0  # the intercept, beside a slope of 0

# With `has_logit`, the first term's slope is a fixed number, and its exponent that many times a logit of the item's.
# With `is_logistic`, each factor has one term, whose slope is 1 or -1.
FORM = np.dtype([(name, "i4") for name in ("first_factor", "stop_factor", "n_terms", "has_logit", "is_logistic")])
FACTOR = np.dtype([("power", "f4"), ("n_terms", "i4")])
TILE = np.dtype([(name, "i4") for name in ("first_column", "stop_column", "first_load", "first_slot", "n_slots")])
# Its loads without an effect come first. It has at least one with an effect.
COLUMN = np.dtype([(name, "i4") for name in ("form", "first_load", "first_effect", "stop_load")])
LOAD = np.dtype([("slot", "i4"), ("field", "i4"), ("n_entries", "i4")])  # 0, or 1 for all lanes, or one for each
# The slot's row of the Cholesky factor reaches from the slot `first` to itself, and starts at the input `factor_at`.
SLOT = np.dtype([("first", "i4"), ("factor_at", "i4")])


class Forms(NamedTuple):
    """See `marginal.forms`."""

    forms: Annotated[np.ndarray, FORM]
    factors: Annotated[np.ndarray, FACTOR]
    n_fields: int  # of the longest record, rounded up to a multiple of 4
    first_term: int  # among the fields


class Tiles(NamedTuple):
    """All positions are among one class's inputs."""

    forms: Forms
    tiles: Annotated[np.ndarray, TILE]
    columns: Annotated[np.ndarray, COLUMN]
    loads: Annotated[np.ndarray, LOAD]
    slots: Annotated[np.ndarray, SLOT]
    persons: Ints  # [tile, lane], or NONE
    log_shares: Ints  # [tile, lane], the position of the person's
    records: Ints  # [column, lane], where the row's starts
    covariates: Singles  # [load, lane]
    entries: Ints  # [load, lane]
    # The most that any tile has.
    max_columns: int
    max_loads: int
    max_terms: int
    max_slots: int


class StandIns(NamedTuple):
    """``pull * x - bend * x**2 / 2`` is like a response's log-probability. They are ``[class, column, lane]``.

    x is the form's logit if it has one, and else what the item sees. As an item gets steeper it turns into a step, and
    says no more. So x is divided by the root of ``1 + damping * (the steepness now - steepness)``.
    """

    pull: Singles
    bend: Singles
    damping: Singles
    steepness: Singles  # the sum of the squared loads on effects, when they were fitted


class Points(NamedTuple):
    """See `marginal.points`."""

    standard: Singles  # [set, dimension, pair, lane], the point ahead
    log_weights: Singles  # [node]: those ahead, and then those behind
    n_sets: int
    n_dimensions: int


class Work(NamedTuple):
    """What is worked out for one tile in one class, or the gradient by that. Every array ends in ``[lane]``."""

    fields: np.ndarray  # [column, field]
    loads: np.ndarray  # [load], without the effect
    known: np.ndarray  # [column], the sum of the loads that have no effect
    pull: np.ndarray  # [slot], of all the stand-ins on the effects
    bend: np.ndarray  # [slot, slot]
    half_turned: np.ndarray  # [slot, slot], `bend` times the population's factor
    factor: np.ndarray  # [slot, slot], the Cholesky factor of the standard effects' precision, its diagonal inverted
    centre: np.ndarray  # [slot], their mean, times that factor's transpose
    standard: np.ndarray  # [slot, star], the effects in the population's SDs
    effects: np.ndarray  # [slot, star]
    seen: np.ndarray  # [star], what the item of one column sees
    weights: np.ndarray  # [node]: their logs, until they are normalised
    products: np.ndarray  # [node], of the factors whose log is yet to be taken
    spare: np.ndarray  # [node]
    shares: np.ndarray  # [term, node], each term over its factor


@inner(forceinline=True)
def to_logit(tiles: Tiles, tile: Any, column: int, fields: np.ndarray) -> tuple[int, Any]:
    """Where a column's first intercept is, and how much of it turns what the item sees into the stand-in's x."""
    form = tiles.forms.forms[tiles.columns[column].form]
    at = ((column - tile.first_column) * tiles.forms.n_fields + tiles.forms.first_term) * PERSONS
    slope = load(fields, at + form.n_terms * PERSONS)
    return at, slope if form.is_logistic else np.float32(form.has_logit) * slope / max(slope * slope, 1.0)


@inner(forceinline=True)
def at_nodes(star: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out[node]``."""
    half = len(out) // 2
    for q in range(0, half, PERSONS):
        store(out, q, load(star, 0) + load(star, PERSONS + q))
        store(out, half + q, load(star, 0) - load(star, PERSONS + q))


@jit
def new_memory(tiles: Tiles, n_nodes: int, n_copies: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for so many `Work`s, and where each of its arrays starts."""
    slots, square, star = tiles.max_slots, tiles.max_slots**2, 1 + n_nodes // 2
    of_columns = (tiles.max_columns * tiles.forms.n_fields, tiles.max_loads, tiles.max_columns)
    of_nodes = (slots * star, slots * star, star, n_nodes, n_nodes, n_nodes, tiles.max_terms * n_nodes)
    starts = np.zeros(16, np.int64)
    for at, size in enumerate((*of_columns, slots, square, square, square, slots, *of_nodes)):
        starts[at + 1] = starts[at] + size * PERSONS
    return aligned_empty(n_copies, starts[-1], np.float32), starts


@view
def work_in(memory: np.ndarray, at: np.ndarray) -> Work:
    return Work(
        memory[at[0] : at[1]],
        memory[at[1] : at[2]],
        memory[at[2] : at[3]],
        memory[at[3] : at[4]],
        memory[at[4] : at[5]],
        memory[at[5] : at[6]],
        memory[at[6] : at[7]],
        memory[at[7] : at[8]],
        memory[at[8] : at[9]],
        memory[at[9] : at[10]],
        memory[at[10] : at[11]],
        memory[at[11] : at[12]],
        memory[at[12] : at[13]],
        memory[at[13] : at[14]],
        memory[at[14] : at[15]],
    )
