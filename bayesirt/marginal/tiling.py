"""A design as the kernel for own nodes sees it: two tables of linear values, and the responses in tiles."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesirt.data.labels import combine, distinct_sets, first_rows
from bayesirt.errors import ModelError
from bayesirt.formula.terms import Linear, one_hot
from bayesirt.marginal.cells import rows_of
from bayesirt.marginal.fast import tiles
from bayesirt.marginal.fast.inputs import Layout
from bayesirt.marginal.fast.tiles import NONE, PERSONS, Forms, Tiles
from bayesirt.marginal.forms import trace_forms
from bayesirt.marginal.loads import ABSENT, NO_EFFECT, UNKNOWN, Load, Part, loads_of, obstacle_to_tiling, split_easiness
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL


@dataclass(frozen=True)
class Tiling:
    """`linears` are one class's linear values, in the order of `fast.inputs`."""

    design: Design
    linears: list[Linear]
    layout: Layout
    tiles: Tiles
    parts: list[Part]
    slots: np.ndarray  # [tile, key], or NONE

    @classmethod
    def of(cls, design: Design, has_unknown: bool = False) -> "Tiling":
        if obstacle := obstacle_to_tiling(design):
            raise ModelError(f"Persons cannot be integrated out: {obstacle}.")
        data, (easiness, _) = design.data, split_easiness(design)
        of_items = {name: design.predictors[name] for name in design.item_predictor_names} | {"easiness": easiness}
        item_frame, item_cell = data.cells(frozenset(["item"]).union(*(its.columns for its in of_items.values())))
        cell_items = data.item[first_rows(item_cell, len(item_frame))]
        forms, tapes, cell_forms = trace_forms(design, list(of_items), cell_items)
        row, rows = rows_of(item_cell, len(item_frame), data.score)

        side = loads_of(design, has_unknown)
        first_entry = (len(rows.score) + len(forms.forms)) * forms.n_fields
        arranged = _Arranged(design, forms, cell_forms[item_cell], side.loads, side.parts, first_entry)
        layout = Layout(tapes, rows, design.classes, len(of_items), side.first_spread, side.factor_rows, side.n_entries)
        columns = {name: predictor.at(item_frame) for name, predictor in of_items.items()}
        added = side.for_items.left_multiplied(one_hot(np.zeros(len(item_frame), int), 1))
        columns["easiness"] = replace(columns["easiness"], operators=columns["easiness"].operators + added.operators)
        linears = [*columns.values(), *side.linears]
        return cls(design, linears, layout, arranged.tiles(row, side.log_shares), side.parts, arranged.slots)

    @property
    def n_terms(self) -> int:
        """How many terms there are at one node of every person."""
        return int(self.tiles.forms.forms["n_terms"][self.tiles.columns["form"]].sum()) * PERSONS * self.design.classes

    def person_slots(self) -> np.ndarray:
        """``[person, key]``."""
        return self.slots[np.argsort(self.tiles.persons[self.tiles.persons != NONE]) // PERSONS]


class _Arranged:
    """Each person's tile and lane, and each response's column."""

    def __init__(
        self, design: Design, forms: Forms, form: np.ndarray, loads: list[Load], parts: list[Part], first_entry: int
    ) -> None:
        data, n_persons = design.data, len(design.data.persons)
        self.forms, self.form, self.loads, self.parts, self.first_entry = forms, form, loads, parts, first_entry
        kind = combine([form, *(load.key for load in loads)], len(data))[0]
        nth = pd.Series(kind).groupby([data.person, kind]).cumcount().to_numpy()
        place = combine([kind, nth], len(data))[0]
        # Persons who have as many responses of each kind share tiles, so that few lanes stay empty.
        order = np.lexsort((distinct_sets(data.person, place, n_persons)[0], data.counts("person")))
        self.persons = np.pad(order, (0, -n_persons % PERSONS), constant_values=NONE)
        tile, self.lane = np.divmod(np.argsort(order)[data.person], PERSONS)
        self.column, self.example = combine([tile, place], len(data))
        self.column_tile = tile[self.example]
        self.keys = np.column_stack([load.key[self.example] for load in loads])  # [column, load]
        self.slots = self._slots()

    def _slots(self) -> np.ndarray:
        is_used = np.zeros((len(self.persons) // PERSONS, sum(part.n_keys for part in self.parts)), dtype=bool)
        column, load = np.nonzero(self.keys >= 0)
        is_used[self.column_tile[column], self.keys[column, load]] = True
        for part in self.parts:
            keys = slice(part.first_key, part.first_key + part.n_keys)
            if part.name in (RESIDUAL, UNKNOWN):
                is_used[:, keys] = True
            elif part.is_correlated:
                is_used[:, keys] = (
                    is_used[:, keys].reshape(len(is_used), -1, part.width).any(axis=2).repeat(part.width, 1)
                )
        return np.where(is_used, np.cumsum(is_used, axis=1) - 1, NONE)

    def _slot_records(self) -> np.ndarray:
        terms = [np.arange(part.n_keys) % part.width for part in self.parts]
        reach = np.concatenate([its * part.is_correlated for its, part in zip(terms, self.parts, strict=True)])
        factor_at = np.concatenate([part.factor_rows[its] for its, part in zip(terms, self.parts, strict=True)])
        tile, key = np.nonzero(self.slots != NONE)
        return np.rec.fromarrays([self.slots[tile, key] - reach[key], self.first_entry + factor_at[key]], tiles.SLOT)

    def tiles(self, row: np.ndarray, log_shares: np.ndarray) -> Tiles:
        """From each response's row, and the entry of each person's class share."""
        is_there, n_fields = self.keys != ABSENT, self.forms.n_fields
        load_starts, (column, number) = np.append(0, np.cumsum(is_there.sum(axis=1))), np.nonzero(is_there)
        key, form = self.keys[column, number], self.form[self.example]
        first_effects = load_starts[:-1] + (self.keys == NO_EFFECT).sum(axis=1)

        records = np.tile(self.first_entry - (len(self.forms.forms) - form[:, None]) * n_fields, PERSONS)
        records[self.column, self.lane] = row * n_fields
        covariates, entries = (
            np.zeros((len(key), PERSONS), np.float32),
            np.full((len(key), PERSONS), self.first_entry, np.int32),
        )
        for load, positions in zip(self.loads, (np.cumsum(is_there) - 1).reshape(is_there.shape).T, strict=True):
            has = np.flatnonzero(load.key != ABSENT)
            covariates[at := (positions[self.column[has]], self.lane[has])] = load.covariate[has]
            entries[at] += 0 if load.entry is None else load.entry[has].astype(np.int32)
        # A lane whose covariate is 0 may read any entry.
        highest = entries.max(axis=1, keepdims=True)
        entries = np.where(covariates == 0, highest, entries)
        n_entries = np.where((entries == highest).all(axis=1), 1, PERSONS)
        load_records = [
            np.where(key >= 0, self.slots[self.column_tile[column], key], NONE),
            np.array([load.field for load in self.loads])[number],
            np.array([load.entry is not None for load in self.loads])[number] * n_entries,
        ]

        starts, n_slots = np.searchsorted(self.column_tile, np.arange(len(self.slots) + 1)), self.slots.max(axis=1) + 1
        tile_records = [starts[:-1], starts[1:], load_starts[starts[:-1]], np.cumsum(n_slots) - n_slots, n_slots]
        return Tiles(
            forms=self.forms,
            tiles=np.rec.fromarrays(tile_records, tiles.TILE),
            columns=np.rec.fromarrays([form, load_starts[:-1], first_effects, load_starts[1:]], tiles.COLUMN),
            loads=np.rec.fromarrays(load_records, tiles.LOAD),
            slots=self._slot_records(),
            persons=self.persons,
            log_shares=self.first_entry + log_shares[self.persons],
            records=records.ravel(),
            covariates=covariates.ravel(),
            entries=entries.ravel(),
            max_columns=int(np.diff(starts).max()),
            max_loads=int(np.diff(load_starts[starts]).max()),
            max_terms=int(np.bincount(self.column_tile, self.forms.forms["n_terms"][form]).max(initial=0)),
            max_slots=int(n_slots.max()),
        )
