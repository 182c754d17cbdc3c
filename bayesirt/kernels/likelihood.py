"""The one choice of kernel, and the likelihood that it gives a design."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesirt.data.labels import combine
from bayesirt.design.design import Design
from bayesirt.errors import listing
from bayesirt.kernels import explicit, integrated, slots
from bayesirt.kernels.cells import Cells, count_item_cells, explicit_cells, integrated_cells
from bayesirt.kernels.grid import Grid
from bayesirt.kernels.layout import Layout
from bayesirt.kernels.packing import Kernel, Packed, sparse_parts
from bayesirt.kernels.sums import Sums

# A test this long needs some 200 nodes, and by then each person is well enough known to sample.
MAX_TEST_LENGTH = 1000
# With fewer responses than this to a cell, a table costs more than it saves.
MIN_RESPONSES_PER_CELL = 8
_MIN_RUN = 8


def obstacle_to_integration(design: Design) -> str | None:
    """Why the persons must be sampled, or None where they are integrated out."""
    data = design.data
    if not design.has_one_person_effect:
        terms = [f"{name}|{e.group}" for e in design.effects if e.personal for name in e.labels]
        return f"a person has the effects {listing(terms)}" if terms else "the model has no person effect"
    if data.counts("person").max() > MAX_TEST_LENGTH:
        return f"persons have more than {MAX_TEST_LENGTH:,} responses"
    if count_item_cells(design) > max(2 * len(data.items), len(data) / MIN_RESPONSES_PER_CELL):
        return "a covariate takes many values within an item"
    return None


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A kernel with its constants. Call it on a `Layout`'s vector for the value and the gradient."""

    layout: Layout
    parts: dict[int, Any]
    grid: Grid

    @classmethod
    def of(cls, design: Design, integrate: bool | None = None, shortcuts: bool = True) -> "Likelihood":
        """Choose a kernel. The two switches exist so that the kernels can be checked against each other."""
        layout = Layout(design, obstacle_to_integration(design) is None if integrate is None else integrate)
        cells = integrated_cells(design) if layout.integrated else explicit_cells(design)
        parts = unit_parts(cells, shortcuts)[0] if layout.integrated else _response_parts(cells, shortcuts)
        to_natural, to_tables, offset = layout.maps(cells.items, cells.persons)
        parts |= sparse_parts(slots.TO_NATURAL, to_natural) | sparse_parts(slots.TO_TABLES, to_tables)
        return cls(layout, parts | {slots.OFFSET: offset}, Grid())

    @property
    def kernel(self) -> Kernel:
        return integrated.log_likelihood if self.layout.integrated else explicit.log_likelihood

    @cached_property
    def packed(self) -> Packed:
        return Packed.of(self.parts | self.grid.parts())

    def on(self, grid: Grid) -> "Likelihood":
        return replace(self, grid=grid)

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        out = self.kernel(np.ascontiguousarray(x), self.packed.ints, self.packed.floats)
        return out[0], out[1:]


def _shortcut(design: Design) -> int:
    """Which score, if any, holds all that a person's right answers say of their ability."""
    if design.spec.family != "binary" or design.extras or design.classes > 1:
        return slots.NO_SHORTCUT
    return slots.WEIGHTED_SCORE if design.predictors["discrimination"] else slots.RAW_SCORE


def _response_parts(cells: Cells, shortcuts: bool) -> dict[int, Any]:
    score = cells.design.data.score
    row, parts = cells.rows(score)
    parts |= {
        slots.RESPONSE_STARTS: np.concatenate([[0], np.cumsum(np.bincount(row))]),
        slots.RESPONSE_CELL: cells.person_cell[np.argsort(row, kind="stable")],
    }
    if shortcuts and _shortcut(cells.design) == slots.RAW_SCORE:
        order = np.lexsort((cells.person_cell, cells.item_cell))
        item, person = cells.item_cell[order], cells.person_cell[order]
        starts = np.flatnonzero((np.diff(item, prepend=-1) != 0) | (np.diff(person, prepend=-2) != 1))
        if len(score) >= _MIN_RUN * len(starts):
            return parts | {
                slots.SHAPE: cells.shape(slots.RAW_SCORE),
                slots.RUNS: np.column_stack(
                    [item[starts], person[starts], person[starts] + np.diff(starts, append=len(score))]
                ),
                slots.UNIT_TOTAL: np.bincount(cells.person_cell, score),
                slots.CELL_CORRECT: np.bincount(cells.item_cell, score),
            }
    return parts | {slots.SHAPE: cells.shape()}


def distinct_sets(owner: np.ndarray, rows: np.ndarray, n_owners: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the owners by their sets of rows. Returns the codes, and an owner of each set."""
    # Two independent 64-bit sums: the chance that any two of a billion sets collide is below 1e-18.
    keys = np.random.default_rng(0).integers(0, 2**64, (2, rows.max(initial=0) + 1), dtype=np.uint64)
    hashes = np.zeros((2, n_owners), dtype=np.uint64)
    for key, total in zip(keys, hashes, strict=True):
        np.add.at(total, owner, key[rows])
    return combine(hashes, n_owners)


def unit_parts(cells: Cells, shortcuts: bool) -> tuple[dict[int, Any], np.ndarray]:
    """The integrated kernel's constants, and each person's unit."""
    design, data = cells.design, cells.design.data
    n_persons = len(data.persons)
    shortcut = _shortcut(design) if shortcuts else slots.NO_SHORTCUT

    row, parts = cells.rows(data.score * (shortcut == slots.NO_SHORTCUT))
    pattern, examples = distinct_sets(data.person, row, n_persons)
    right = np.flatnonzero(data.score > 0) if shortcut != slots.NO_SHORTCUT else np.zeros(0, dtype=int)
    score = totals = np.bincount(data.person[right], minlength=n_persons)
    if shortcut == slots.WEIGHTED_SCORE:
        score = distinct_sets(data.person[right], cells.item_cell[right], n_persons)[0]
    unit, members = combine([pattern, cells.person_cell, score], n_persons)

    def plan(at: np.ndarray, rows: np.ndarray, persons: np.ndarray, uses: np.ndarray, n_rows: int) -> Sums:
        """One sum for each of `persons`, over the rows of their responses among `at`."""
        owners = np.full(n_persons, -1, dtype=np.int32)
        owners[persons] = np.arange(len(persons))
        at = at[owners[data.person[at]] >= 0]
        at = at[np.argsort(owners[data.person[at]], kind="stable")]
        return Sums.plan(owners[data.person[at]], rows[at], data.item[at], uses, n_rows)

    everything = np.arange(len(data))
    parts |= plan(everything, row, examples, np.bincount(pattern[members]), row.max() + 1).packed(slots.PATTERNS)
    if shortcut == slots.WEIGHTED_SCORE:
        parts |= plan(right, cells.item_cell, members, np.ones(len(members)), cells.n_item_cells).packed(slots.CORRECT)
    return parts | {
        slots.SHAPE: cells.shape(shortcut),
        slots.UNIT_PATTERN: pattern[members],
        slots.PATTERN_UNITS: np.searchsorted(pattern[members], np.arange(len(examples) + 1)),
        slots.UNIT_CELL: cells.person_cell[members],
        slots.UNIT_COUNT: np.bincount(unit).astype(float),
        slots.UNIT_TOTAL: totals[members].astype(float),
        slots.CELL_CORRECT: np.bincount(cells.item_cell[right], minlength=cells.n_item_cells).astype(float),
    }, unit
