"""A design as the kernel for own nodes sees it: two tables of linear values, and the responses in tiles."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.data.labels import combine, distinct_sets, first_rows
from bayesirt.errors import ModelError
from bayesirt.formula.terms import Linear, Operator, Predictor, Term, one_hot
from bayesirt.marginal.fast import tiles
from bayesirt.marginal.fast.inputs import Layout
from bayesirt.marginal.fast.rows import Rows
from bayesirt.marginal.fast.tiles import FIRST_WEIGHT, NONE, PERSONS, Forms, Tiles
from bayesirt.marginal.forms import trace_forms
from bayesirt.marginal.vector import log_sd_name, slant_name
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.variables import EffectBlock

# The variable for an added effect on each trait, which stands for what is not known of a person. It has the linear
# values of its factor's rows.
UNKNOWN = "unknown part of ability"
_ABSENT, _NO_EFFECT = -2, -1


class _Load(NamedTuple):
    """One of the things that add up to what an item sees. The arrays have a value for each response."""

    key: np.ndarray  # which of the person's effects it reads
    field: int
    covariate: np.ndarray
    entry: np.ndarray | None


@dataclass(frozen=True)
class Part:
    """One block of the persons' effects. Each has the key ``first_key + rank * width + term``."""

    name: str
    width: int
    is_correlated: bool
    first_key: int
    rank: np.ndarray  # of each response's level among its person's
    factor_rows: np.ndarray  # where each starts in the person table

    @property
    def n_keys(self) -> int:
        return (int(self.rank.max(initial=0)) + 1) * self.width


class _Table:
    """The person table in the making."""

    def __init__(self) -> None:
        self.linears: list[Linear] = []
        self.size = 0

    def add(self, linear: Linear) -> int:
        """Returns where it starts."""
        self.linears.append(linear)
        self.size += len(linear.offset)
        return self.size - len(linear.offset)

    def entries(self, predictor: Predictor, design: Design) -> np.ndarray | None:
        """Add a predictor, and give each response's entry. None if it has no terms."""
        if not predictor.terms:
            return None
        frame, cell = design.data.cells(predictor.columns)
        return self.add(predictor.at(frame)) + cell


def obstacle_to_tiling(design: Design) -> str | None:
    """An effect must add to what an item sees. One on easiness does, unless ability matters beyond the logit."""
    added = ("ability",) if _reads_ability(design) else ("ability", "easiness")
    others = [effects.parameter for effects in design.latent.effects if effects.parameter not in added]
    return f"persons have an effect on {others[0]}" if others else None


def _reads_ability(design: Design) -> bool:
    return any(family.reads_ability for family in design.items.families)


def ranks_of_levels(design: Design, term: Term) -> np.ndarray:
    """For each response, which of its person's levels of a grouping it has."""
    assert term.grouping is not None
    data = design.data
    level, examples = combine([data.person, data.cells(term.grouping.columns)[1]], len(data))
    return level - np.searchsorted(data.person[examples], data.person)


def _factor_values(block: EffectBlock) -> Linear:
    (effects,), width = block.members, block.width
    rows, columns = np.diag_indices(width) if block.correlation is None else np.tril_indices(width)
    is_sd, fixed = rows == columns, np.log([sd if isinstance(sd, float) else 1.0 for sd in effects.sds])
    reading = {log_sd_name(effects): is_sd & effects.estimated[rows], slant_name(block): ~is_sd}
    operators = (
        Operator.uncentred(name, one_hot(np.where(marked, np.cumsum(marked) - 1, -1), int(marked.sum())))
        for name, marked in reading.items()
        if marked.any()
    )
    return Linear(fixed[rows] * is_sd, tuple(operators))


def _parts(design: Design, table: _Table, has_unknown: bool) -> list[Part]:
    """The residuals first, and then any unknown part, so that those are in the same slots of every tile."""
    found = [
        (block.members[0].name, block.width, block.correlation is not None, _factor_values(block))
        for block in design.person_blocks
    ]
    if has_unknown:
        width = design.latent.n_traits
        whole = Operator.uncentred(UNKNOWN, sparse.eye_array(size := width * (width + 1) // 2, format="csr"))
        found.insert(1, (UNKNOWN, width, True, Linear(np.zeros(size), (whole,))))
    parts: list[Part] = []
    for name, width, is_correlated, linear in found:
        rank = np.zeros(len(design.data), int) if name == UNKNOWN else ranks_of_levels(design, design.term_of(name))
        starts = table.add(linear) + (np.cumsum(np.arange(width)) if is_correlated else np.arange(width))
        parts.append(Part(name, width, is_correlated, sum(part.n_keys for part in parts), rank, starts))
    return parts


def _effect_loads(
    design: Design, part: Part, applies: np.ndarray, field: int, entry: np.ndarray | None
) -> Iterator[_Load]:
    """One for each term that is not 0 at a response."""
    if part.name == UNKNOWN:
        coded, cell = sparse.eye_array(part.width, format="csr"), design.response_traits
    else:
        term = design.term_of(part.name)
        frame, cell = design.data.cells(term.encoding.example)
        (coded := term.slopes(frame)).eliminate_zeros()
    counts, terms, covariates = np.diff(coded.indptr), np.append(coded.indices, 0), np.append(coded.data, 0.0)
    for k in range(max(counts.max(initial=0), 1)):
        at = np.where(counts > k, coded.indptr[:-1] + k, -1)[cell]
        # Every response must read some effect, if only with a covariate of 0.
        is_there = applies & ((at >= 0) | (k == 0 and part.name == RESIDUAL))
        key = np.where(is_there, part.first_key + part.rank * part.width + terms[at], _ABSENT)
        yield _Load(key, field, covariates[at], entry)


def _split_easiness(design: Design) -> tuple[Predictor, Predictor]:
    """The part of the item cells, and the rest, which simply adds to what they see."""
    easiness = design.without_persons("easiness")
    if _reads_ability(design):
        return easiness, Predictor()
    of_items = frozenset(design.data.table("item").columns)
    rest = easiness.only(lambda needs: not needs <= of_items)
    return easiness.within(of_items), replace(rest, known=None if rest.known is None else rest.known * 0.0)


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
        data, table, (easiness, added) = design.data, _Table(), _split_easiness(design)
        of_items = {name: design.predictors[name] for name in design.item_predictor_names} | {"easiness": easiness}
        item_frame, item_cell = data.cells(frozenset(["item"]).union(*(its.columns for its in of_items.values())))
        cell_items = data.item[first_rows(item_cell, len(item_frame))]
        forms, tapes, cell_forms = trace_forms(design, list(of_items), cell_items)
        row, example = combine([item_cell, data.score], len(data))
        rows = Rows(np.searchsorted(item_cell[example], np.arange(len(item_frame) + 1)), data.score[example])

        layers, ones = design.layers, np.ones(len(data))
        applies = [design.item_trait_counts[data.item] > number for number in range(len(layers))]
        loads = [
            _Load(np.where(applies[number], _NO_EFFECT, _ABSENT), FIRST_WEIGHT + number, ones, entry)
            for number, layer in enumerate(layers)
            if (entry := table.entries(design.without_persons("ability"), layer)) is not None
        ]
        if (entry := table.entries(added, design)) is not None:
            loads.append(_Load(np.full(len(data), _NO_EFFECT), NONE, ones, entry))
        first_spread, spreads = table.size, [table.entries(design.predictors["spread"], layer) for layer in layers]
        parts = _parts(design, table, has_unknown)
        for part in parts:
            if part.name != UNKNOWN and design.variables[part.name].parameter == "easiness":
                is_free = easiness.is_free(data.table("item"))[data.item]
                loads += _effect_loads(design, part, is_free, NONE, None)
                continue
            for number, layer in enumerate(layers):
                entry = spreads[number] if part.name == RESIDUAL else None
                loads += _effect_loads(layer, part, applies[number], FIRST_WEIGHT + number, entry)
        factor_rows = np.concatenate([*(part.factor_rows for part in parts), [table.size]])
        membership, persons = design.predictors["membership"], data.table("person")
        person_cell, examples = combine([persons[name] for name in sorted(membership.columns)], len(persons))
        log_shares = table.add(membership.at(persons.iloc[examples])) + person_cell

        arranged = _Arranged(
            design, forms, cell_forms[item_cell], loads, parts, first_entry=(len(example) + 1) * forms.n_fields
        )
        layout = Layout(tapes, rows, design.classes, len(of_items), first_spread, factor_rows, table.size)
        linears = [predictor.at(item_frame) for predictor in of_items.values()] + table.linears
        return cls(design, linears, layout, arranged.tiles(row, log_shares), parts, arranged.slots)

    @property
    def n_terms(self) -> int:
        """How many exponentials one node of every person takes."""
        return int(_terms_of(self.tiles.forms)[self.tiles.columns["form"]].sum()) * PERSONS * self.design.classes

    def person_slots(self) -> np.ndarray:
        """``[person, key]``."""
        return self.slots[np.argsort(self.tiles.persons[self.tiles.persons != NONE]) // PERSONS]


def _terms_of(forms: Forms) -> np.ndarray:
    return (forms.forms["n_fields"] - forms.first_term) // 2


class _Arranged:
    """Each person's tile and lane, and each response's column."""

    def __init__(
        self, design: Design, forms: Forms, form: np.ndarray, loads: list[_Load], parts: list[Part], first_entry: int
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
        is_there, n_fields = self.keys != _ABSENT, self.forms.n_fields
        load_starts, (column, number) = np.append(0, np.cumsum(is_there.sum(axis=1))), np.nonzero(is_there)
        key, form = self.keys[column, number], self.form[self.example]
        first_effects = load_starts[:-1] + (self.keys == _NO_EFFECT).sum(axis=1)
        load_records = [
            np.where(key >= 0, self.slots[self.column_tile[column], key], NONE),
            np.array([load.field for load in self.loads])[number],
            np.array([load.entry is not None for load in self.loads])[number],
        ]

        records = np.full((len(self.keys), PERSONS), self.first_entry - n_fields)
        records[self.column, self.lane] = row * n_fields
        covariates, entries = (
            np.zeros((len(key), PERSONS), np.float32),
            np.full((len(key), PERSONS), self.first_entry, np.int32),
        )
        for load, positions in zip(self.loads, (np.cumsum(is_there) - 1).reshape(is_there.shape).T, strict=True):
            has = np.flatnonzero(load.key != _ABSENT)
            covariates[at := (positions[self.column[has]], self.lane[has])] = load.covariate[has]
            entries[at] += 0 if load.entry is None else load.entry[has].astype(np.int32)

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
            max_terms=int(np.bincount(self.column_tile, _terms_of(self.forms)[form]).max(initial=0)),
            max_slots=int(n_slots.max()),
        )
