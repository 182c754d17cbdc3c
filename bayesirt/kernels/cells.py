"""A design as the kernels see it: a table of item cells, a table of person cells, and rows of responses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data.labels import combine, first_rows
from bayesirt.design.design import Design
from bayesirt.design.terms import Linear, Operator, Predictor
from bayesirt.families import FAMILIES
from bayesirt.kernels import slots
from bayesirt.kernels.layout import LOG_SD


@dataclass(frozen=True)
class Cells:
    """The tables' columns, with each response's item cell, and each person's or response's person cell."""

    design: Design
    items: dict[int, Linear]
    persons: dict[int, Linear]
    item_cell: np.ndarray
    person_cell: np.ndarray

    @property
    def n_item_cells(self) -> int:
        return len(self.items[slots.EASINESS].offset)

    def rows(self, scores: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Each response's row, which is its item cell and score, and the packed parts that describe rows."""
        row, example = combine([self.item_cell, scores], len(scores))
        item = self.design.data.item[first_rows(self.item_cell, self.n_item_cells)]
        return row, {
            slots.CATEGORIES: self.design.item_categories[item],
            slots.ROW_STARTS: np.searchsorted(self.item_cell[example], np.arange(self.n_item_cells + 1)),
            slots.ROW_SCORES: scores[example],
        }

    def shape(self, shortcut: int = slots.NO_SHORTCUT) -> list[int]:
        family = list(FAMILIES).index(self.design.spec.family)
        n_persons = len(self.persons[slots.MEAN].offset)
        interpolate = shortcut != slots.NO_SHORTCUT and not self.design.predictors["spread"]
        return [family, self.design.classes, len(self.items), self.n_item_cells, n_persons, shortcut, interpolate]


def _sides(design: Design) -> tuple[list[Predictor], Predictor]:
    """The item table's predictors when persons are integrated out, and the persons' mean."""
    used, own = design.predictors, design.person_columns

    def rest(name: str) -> Predictor:
        return used[name].only(lambda needs: not needs <= own)

    mean, easiness = used["ability"].within(own), used["easiness"]
    if not used["discrimination"] and easiness.known is None:
        # In a Rasch model a person's covariate may stand in either formula.
        mean = mean + easiness.only(lambda needs: bool(needs) and needs <= own)
        easiness = easiness.only(lambda needs: not needs or not needs <= own)
    return [used["discrimination"], rest("ability"), easiness, *(used[name] for name in design.extras)], mean


def _item_cells(design: Design, predictors: list[Predictor]) -> tuple[pd.DataFrame, np.ndarray]:
    return design.data.cells(frozenset(["item"]).union(*(predictor.columns for predictor in predictors)))


def count_item_cells(design: Design) -> int:
    """How many versions of the items an integrated likelihood would have to tabulate."""
    return len(_item_cells(design, _sides(design)[0])[0])


def integrated_cells(design: Design) -> Cells:
    """Cells for integration. The person table's log SD uses the variable `LOG_SD`, unless it is fixed."""
    predictors, mean = _sides(design)
    items, item_cell = _item_cells(design, predictors)
    own = [mean, design.predictors["spread"], design.predictors["membership"]]
    table = design.data.table("person")
    columns = sorted(frozenset[str]().union(*(predictor.columns for predictor in own)))
    person_cell, rows = combine([table[name] for name in columns], len(table))
    persons = {column: predictor.at(table.iloc[rows]) for column, predictor in enumerate(own)}

    assert design.own is not None
    (sd,), spread = design.own.sds, persons[slots.LOG_SD]
    if isinstance(sd, float):
        persons[slots.LOG_SD] = Linear(spread.offset + np.log(sd), spread.operators)
    else:
        ones = sparse.csr_array(np.ones((len(rows), 1)))
        persons[slots.LOG_SD] = Linear(
            spread.offset, (*spread.operators, Operator(LOG_SD, ones, ones[:, :0], ones[:0]))
        )
    return Cells(design, dict(enumerate(p.at(items) for p in predictors)), persons, item_cell, person_cell)


def explicit_cells(design: Design) -> Cells:
    """Cells for explicit persons. A person cell is then whatever has an ability of its own."""
    used = design.predictors
    ability, easiness = used["ability"], used["easiness"]
    if not used["discrimination"] and easiness.known is None:
        # Keeping the item cells few keeps the inner loops long.
        plain = frozenset(design.data.table("item").columns)
        ability = ability + easiness.only(lambda needs: not needs <= plain)
        easiness = easiness.within(plain)
    predictors = [used["discrimination"], Predictor(), easiness, *(used[name] for name in design.extras)]
    items, item_cell = _item_cells(design, predictors)
    own = [ability, used["spread"], used["own"]]
    persons, person_cell = design.data.cells(frozenset[str]().union(*(predictor.columns for predictor in own)))
    tables = dict(enumerate(p.at(items) for p in predictors)), dict(enumerate(p.at(persons) for p in own))
    return Cells(design, *tables, item_cell, person_cell)
