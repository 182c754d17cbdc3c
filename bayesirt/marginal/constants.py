"""The responses, arranged for each of the two kernels."""

import numpy as np

from bayesirt.data.labels import combine, distinct_sets
from bayesirt.marginal.cells import Cells, rows_of, sufficient_score
from bayesirt.marginal.fast.at_points import AtPoints, Responses
from bayesirt.marginal.fast.nodes import Grid
from bayesirt.marginal.fast.on_grid import OnGrid
from bayesirt.marginal.fast.shortcuts import NO_SCORE, RAW_SCORE, RUN, WEIGHTED_SCORE, Scores
from bayesirt.marginal.fast.sums import Sums, plan_sums
from bayesirt.marginal.fast.weights import Units
from bayesirt.marginal.vector import Vector

_MIN_RUN = 8  # responses to a run, on average, for the shortcut to pay
_NOTHING = np.zeros(0, dtype=int)
_NO_SUMS = Sums(_NOTHING, _NOTHING, np.zeros(1), _NOTHING)
_NO_SCORES = Scores(NO_SCORE, _NOTHING, _NO_SUMS, _NOTHING, np.zeros(0, RUN))


def on_grid(cells: Cells, vector: Vector | None, grid: Grid, shortcuts: bool = True) -> tuple[OnGrid, np.ndarray]:
    """The constants for integrated persons, and each person's unit."""
    data, n_persons = cells.design.data, len(cells.design.data.persons)
    kind = sufficient_score(cells.design) if shortcuts else NO_SCORE
    # With a sufficient score every response has the row of a wrong answer.
    row, rows = rows_of(cells.item_cell, cells.n_item_cells, data.score * (kind == NO_SCORE))
    right = _NOTHING if kind == NO_SCORE else np.flatnonzero(data.score > 0)
    pattern, of_pattern = distinct_sets(data.person, row, n_persons)
    raw_score = np.bincount(data.person[right], minlength=n_persons)
    score = (
        distinct_sets(data.person[right], cells.item_cell[right], n_persons)[0] if kind == WEIGHTED_SCORE else raw_score
    )
    unit, of_unit = combine([pattern, cells.person_cell, score], n_persons)

    def sums(responses: np.ndarray, summand: np.ndarray, persons: np.ndarray, uses: np.ndarray, size: int) -> Sums:
        """One sum for each of `persons`, over the `summand` of each of their `responses`."""
        owner = np.full(n_persons, -1, dtype=np.int32)
        owner[persons] = np.arange(len(persons))
        at = responses[owner[data.person[responses]] >= 0]
        at = at[np.argsort(owner[data.person[at]], kind="stable")]
        return plan_sums(owner[data.person[at]], summand[at], data.item[at], uses, size)

    right_cells = _NO_SUMS
    if kind == WEIGHTED_SCORE:
        right_cells = sums(right, cells.item_cell, of_unit, np.ones(len(of_unit)), cells.n_item_cells)
    n_right = np.bincount(cells.item_cell[right], minlength=cells.n_item_cells)
    pattern_starts = np.searchsorted(pattern[of_unit], np.arange(len(of_pattern) + 1))
    return OnGrid(
        layout=cells.layout(vector),
        tapes=cells.tapes,
        rows=rows,
        patterns=sums(np.arange(len(data)), row, of_pattern, np.diff(pattern_starts), len(rows.score)),
        units=Units(pattern[of_unit], cells.person_cell[of_unit], np.bincount(unit), pattern_starts),
        scores=_NO_SCORES._replace(kind=kind, raw=raw_score[of_unit], right_cells=right_cells, n_right=n_right),
        grid=grid,
        may_interpolate=kind != NO_SCORE and not cells.design.predictors["spread"],
    ), unit


def at_points(cells: Cells, vector: Vector | None, source: np.ndarray, shortcuts: bool = True) -> AtPoints:
    """The constants for sampled persons. `source` says where each response finds its ability."""
    score = cells.design.data.score
    row, rows = rows_of(cells.item_cell, cells.n_item_cells, score)
    responses = Responses(
        rows, np.concatenate([[0], np.cumsum(np.bincount(row))]), source[np.argsort(row, kind="stable")]
    )
    constants = AtPoints(cells.layout(vector), cells.tapes, responses, _NO_SCORES)
    if not shortcuts or sufficient_score(cells.design) != RAW_SCORE:
        return constants
    order = np.lexsort((source, cells.item_cell))
    item, person = cells.item_cell[order], source[order]
    starts = np.flatnonzero((np.diff(item, prepend=-1) != 0) | (np.diff(person, prepend=-2) != 1))
    if len(score) < _MIN_RUN * len(starts):
        return constants
    runs = np.rec.fromarrays([item[starts], person[starts], person[starts] + np.diff(starts, append=len(score))], RUN)
    scores = Scores(RAW_SCORE, np.bincount(source, score), _NO_SUMS, np.bincount(cells.item_cell, score), runs)
    return constants._replace(scores=scores)
