"""What each response's item sees of its person, as the loads of `fast.tiles`, and the person table that those read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesirt.data.labels import combine
from bayesirt.formula.terms import Linear, Operator, Predictor, Term, one_hot
from bayesirt.marginal.fast.tiles import FIRST_WEIGHT, NONE
from bayesirt.marginal.vector import log_sd_name, slant_name
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.variables import EffectBlock

# The variable for an added effect on each trait, which stands for what is not known of a person. It has the linear
# values of its factor's rows.
UNKNOWN = "unknown part of ability"
ABSENT, NO_EFFECT = -2, -1
# So many loads that read a coefficient cost about as much as one that reads an entry for each response.
_MAX_COEFFICIENTS, _MANY_CELLS = 6, 0.25


class Load(NamedTuple):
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


class _Products(NamedTuple):
    """A predictor as a sum of covariates times entries of the person table, and a constant."""

    pairs: list[tuple[np.ndarray, np.ndarray]]  # for each response
    constant: Linear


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

    def products(self, predictor: Predictor, design: Design) -> _Products:
        """Add a predictor. For a covariate that varies by response the entry is its coefficient, to keep them few."""
        data, pairs, means = design.data, [], []
        of_responses = frozenset(name for name, level in data.levels.items() if level == "response")
        varying = predictor.only(lambda needs: not of_responses.isdisjoint(needs))
        frame, cell = data.cells(varying.columns)
        if varying.terms and len(frame) > _MANY_CELLS * len(data):
            columns = list(islice(_columns_of(varying.at(frame)), _MAX_COEFFICIENTS + 1))
            if len(columns) <= _MAX_COEFFICIENTS:
                predictor = predictor.only(of_responses.isdisjoint)
                # Standardised, so that single precision copes with any unit and origin.
                for covariate, value in columns:
                    means.append(_times(mean := covariate.mean(), value))
                    if np.ptp(covariate):
                        entry = self.add(Linear(np.zeros(1), (_times(sd := covariate.std(), value),)))
                        pairs.append((((covariate - mean) / sd)[cell], np.full(len(data), entry)))
        if (entries := self.entries(predictor, design)) is not None:
            pairs.append((np.ones(len(data)), entries))
        return _Products(pairs, Linear(np.zeros(1), tuple(means)))


def _columns_of(linear: Linear) -> Iterator[tuple[np.ndarray, Operator]]:
    """Covariates, each with the one value that it multiplies. Their products add up to `linear`, less its offset."""
    for operator in linear.operators:
        covariates = sparse.hstack([operator.matrix, -operator.rows], "csc")
        values = sparse.vstack([sparse.eye_array(operator.matrix.shape[1]), operator.means], "csr")
        for at in np.flatnonzero(np.diff(covariates.indptr)):
            yield covariates[:, [at]].toarray().ravel(), Operator.uncentred(operator.variable, values[[at]])


def _times(factor: float, value: Operator) -> Operator:
    return replace(value, matrix=factor * value.matrix)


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
) -> Iterator[Load]:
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
        key = np.where(is_there, part.first_key + part.rank * part.width + terms[at], ABSENT)
        yield Load(key, field, covariates[at], entry)


def split_easiness(design: Design) -> tuple[Predictor, Predictor]:
    """The part of the item cells, and the rest, which simply adds to what they see."""
    easiness = design.without_persons("easiness")
    if _reads_ability(design):
        return easiness, Predictor()
    of_items = frozenset(design.data.table("item").columns)
    rest = easiness.only(lambda needs: not needs <= of_items)
    return easiness.within(of_items), replace(rest, known=None if rest.known is None else rest.known * 0.0)


class PersonSide(NamedTuple):
    """The loads and the person table, whose sections are those of `fast.inputs.Layout`."""

    loads: list[Load]
    parts: list[Part]
    linears: list[Linear]
    first_spread: int
    factor_rows: np.ndarray
    log_shares: np.ndarray  # each person's entry
    n_entries: int
    for_items: Linear  # one value, which the loads leave to be added to every item's easiness


def loads_of(design: Design, has_unknown: bool) -> PersonSide:
    data, table, (easiness, added) = design.data, _Table(), split_easiness(design)
    layers = design.layers
    applies = [design.item_trait_counts[data.item] > number for number in range(len(layers))]
    loads = []
    for number, layer in enumerate(layers):
        pairs, constant = table.products(design.without_persons("ability"), layer)
        if constant.operators:
            pairs.append((np.ones(len(data)), np.full(len(data), table.add(constant))))
        loads += [Load(np.where(applies[number], NO_EFFECT, ABSENT), FIRST_WEIGHT + number, *pair) for pair in pairs]
    pairs, for_items = table.products(added, design)
    loads += [Load(np.full(len(data), NO_EFFECT), NONE, *pair) for pair in pairs]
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
    return PersonSide(loads, parts, table.linears, first_spread, factor_rows, log_shares, table.size, for_items)
