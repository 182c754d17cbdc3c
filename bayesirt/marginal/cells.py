"""A design as the kernels see it: a table of item cells, a table of person cells, and rows of responses.

A cell is one distinct combination of the data columns that a table's predictors read.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesirt.data.labels import combine, first_rows
from bayesirt.families.base import LOG
from bayesirt.formula.terms import Linear, Operator, Predictor
from bayesirt.marginal.fast.machine import Tapes
from bayesirt.marginal.fast.rows import Rows
from bayesirt.marginal.fast.shortcuts import NO_SCORE, RAW_SCORE, WEIGHTED_SCORE
from bayesirt.marginal.fast.tables import LinearMap, Sparse, TableMap
from bayesirt.marginal.tape import trace
from bayesirt.marginal.vector import Vector, log_sd_name
from bayesirt.model.design import Design
from bayesirt.model.predictors import evaluate
from bayesirt.model.values import Values, count


@dataclass(frozen=True)
class Cells:
    """The tables' columns, in the order in which `fast.tables` has them."""

    design: Design
    items: dict[str, Linear]
    persons: dict[str, Linear]
    item_cell: np.ndarray  # of each response
    person_cell: np.ndarray  # of each person if they are integrated, else of each response

    @property
    def n_item_cells(self) -> int:
        return len(self.items["easiness"].offset)

    @property
    def n_person_cells(self) -> int:
        return len(self.persons["mean"].offset)

    @cached_property
    def tapes(self) -> Tapes:
        item = self.design.data.item[first_rows(self.item_cell, self.n_item_cells)]
        shift = "shift" if self.items["shift"].operators else None
        return trace(self.design.items.blocks, list(self.items), shift, self.design.item_blocks[item])

    def layout(self, vector: Vector | None = None) -> TableMap:
        """The tables' sizes, with the map to them from a vector, if there is one."""
        classes = range(self.design.classes)
        items = [(k, linear) for k in classes for linear in self.items.values()]
        persons = [(k, linear) for linear in self.persons.values() for k in classes]
        linear = linear_map(vector, items + persons)
        return TableMap(linear, len(classes), len(self.items), self.n_item_cells, self.n_person_cells)

    def tables(self, values: Values) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Both tables as one vector for each sample, and views of the items' and the persons' columns in it."""
        n_samples, n_classes = count(values), self.design.classes
        size = n_classes * len(self.items) * self.n_item_cells
        flat = np.empty((n_samples, size + len(self.persons) * n_classes * self.n_person_cells))
        item_table = flat[:, :size].reshape(n_samples, n_classes, len(self.items), -1)
        person_table = flat[:, size:].reshape(n_samples, len(self.persons), n_classes, -1)
        items = dict(zip(self.items, np.moveaxis(item_table, 2, 0), strict=True))
        persons = dict(zip(self.persons, np.moveaxis(person_table, 1, 0), strict=True))
        for columns, linears in ((items, self.items), (persons, self.persons)):
            for name, linear in linears.items():
                columns[name][...] = evaluate(linear, values)
        return flat, items, persons


def sufficient_score(design: Design) -> int:
    """Which score, if any, holds all that a person's right answers say of their ability."""
    slopes = design.items.parameters.get("discrimination")
    if design.classes > 1 or not all(family.has_sufficient_score for family in design.items.families):
        return NO_SCORE
    return RAW_SCORE if slopes is None else WEIGHTED_SCORE if slopes.link is LOG else NO_SCORE


def rows_of(item_cell: np.ndarray, n_item_cells: int, scores: np.ndarray) -> tuple[np.ndarray, Rows]:
    """Each response's row, which is its item cell and score, and the list of rows."""
    row, example = combine([item_cell, scores], len(scores))
    return row, Rows(np.searchsorted(item_cell[example], np.arange(n_item_cells + 1)), scores[example])


def linear_map(vector: Vector | None, linears: list[tuple[int, Linear]]) -> LinearMap:
    """`Vector.maps` as the kernels take it. Without a vector it is empty, and the tables are made in NumPy."""
    empty = sparse.csr_array((0, 0))
    to_natural, to_tables, offset = (empty, empty, np.zeros(0)) if vector is None else vector.maps(linears)
    first, second = (Sparse(matrix.indptr, matrix.indices, matrix.data) for matrix in (to_natural, to_tables))
    return LinearMap(first, second, offset)


def _item_columns(design: Design, shift: Predictor, easiness: Predictor) -> dict[str, Predictor]:
    first = {"discrimination": design.predictors["discrimination"], "shift": shift, "easiness": easiness}
    return first | {name: design.predictors[name] for name in design.items.predictors if name not in first}


def _read_columns(predictors: dict[str, Predictor]) -> frozenset[str]:
    return frozenset[str]().union(*(predictor.columns for predictor in predictors.values()))


def _adds_to_ability(design: Design) -> bool:
    """Whether easiness and ability simply add up, as in a Rasch model, so that a term may stand in either."""
    return "discrimination" not in design.items.parameters and design.predictors["easiness"].known is None


def _integrated_columns(design: Design) -> tuple[dict[str, Predictor], Predictor]:
    """The item table's columns when persons are integrated out, and the persons' mean."""
    personal, ability, easiness = design.person_columns, design.predictors["ability"], design.predictors["easiness"]
    mean, shift = ability.within(personal), ability.only(lambda needs: not needs <= personal)
    if _adds_to_ability(design):
        mean = mean + easiness.only(lambda needs: bool(needs) and needs <= personal)
        easiness = easiness.only(lambda needs: not needs or not needs <= personal)
    return _item_columns(design, shift, easiness), mean


def count_item_cells(design: Design) -> int:
    """How many versions of the items an integrated likelihood would have to tabulate."""
    return len(design.data.cells(_read_columns(_integrated_columns(design)[0]) | {"item"})[0])


def integrated_cells(design: Design) -> Cells:
    """Cells for integration. The person table's log SD reads the variable of `log_sd_name`, unless it is fixed."""
    item_columns, mean = _integrated_columns(design)
    item_frame, item_cell = design.data.cells(_read_columns(item_columns) | {"item"})
    columns = {"mean": mean, "log_sd": design.predictors["spread"], "membership": design.predictors["membership"]}
    table = design.data.table("person")
    person_cell, examples = combine([table[name] for name in sorted(_read_columns(columns))], len(table))
    persons = {name: predictor.at(table.iloc[examples]) for name, predictor in columns.items()}

    assert design.latent.residual is not None
    (sd,), spread = design.latent.residual.sds, persons["log_sd"]
    if isinstance(sd, float):
        persons["log_sd"] = Linear(spread.offset + np.log(sd), spread.operators)
    else:
        ones = sparse.csr_array(np.ones((len(examples), 1)))
        persons["log_sd"] = Linear(
            spread.offset, (*spread.operators, Operator.uncentred(log_sd_name(design.latent.residual), ones))
        )
    items = {name: predictor.at(item_frame) for name, predictor in item_columns.items()}
    return Cells(design, items, persons, item_cell, person_cell)


def sampled_cells(design: Design) -> Cells:
    """Cells for sampled persons. A person cell is then whatever has an ability of its own."""
    ability, easiness = design.predictors["ability"], design.predictors["easiness"]
    if _adds_to_ability(design):
        # Keeping the item cells few keeps the inner loops long.
        of_items = frozenset(design.data.table("item").columns)
        ability, easiness = ability + easiness.only(lambda needs: not needs <= of_items), easiness.within(of_items)
    item_columns = _item_columns(design, Predictor(), easiness)
    columns = {"mean": ability, "log_sd": design.predictors["spread"], "residual": design.predictors["residual"]}
    item_frame, item_cell = design.data.cells(_read_columns(item_columns) | {"item"})
    person_frame, person_cell = design.data.cells(_read_columns(columns))
    items = {name: predictor.at(item_frame) for name, predictor in item_columns.items()}
    persons = {name: predictor.at(person_frame) for name, predictor in columns.items()}
    return Cells(design, items, persons, item_cell, person_cell)
