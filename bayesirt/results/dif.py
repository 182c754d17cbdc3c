"""Differential item functioning: items that are easier for one group than for another of equal ability.

Each group's items are estimated apart, and the groups are then put on one scale, draw by draw, by `agreement`.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data.labels import code_ids
from bayesirt.errors import ConvergenceWarning, ModelError, listing, warn
from bayesirt.formula.encoding import require_columns
from bayesirt.formula.terms import Predictor, one_hot
from bayesirt.model.design import Design
from bayesirt.model.predictors import at_items, discrimination_from, evaluate
from bayesirt.model.values import Values, count, slices
from bayesirt.model.variants import with_items_by_group
from bayesirt.results.agreement import Comparison, Lines, compare
from bayesirt.results.draws import Draws
from bayesirt.results.items import chosen_items
from bayesirt.results.summaries import describe, labelled
from bayesirt.sampling.record import Request

MAX_GROUPS = 20
_DRAWS = 4000
_LOGITS_PER_DELTA = 1 / 2.35  # of the ETS scale


@dataclass(frozen=True)
class Criterion:
    """What counts as DIF, and the items that are trusted to have none, if the user names them."""

    size: float
    probability: float
    anchors: Iterable[Hashable] | None

    def __post_init__(self) -> None:
        if not (self.size >= 0 and 0 < self.probability < 1):
            raise ModelError("size cannot be negative, and probability must lie between 0 and 1.")


class _Groups(NamedTuple):
    by: str
    levels: pd.Index
    of_response: np.ndarray
    counts: np.ndarray  # of responses, [item, group]

    @classmethod
    def of(cls, design: Design, by: str) -> "_Groups":
        data = design.data
        require_columns(data, [by], "by=")
        if data.levels[by] == "item" or not 2 <= data.column(by).nunique() <= MAX_GROUPS:
            raise ModelError(
                f"DIF needs a column that puts persons or occasions into 2 to {MAX_GROUPS} groups, and {by!r} does not."
            )
        group, levels = code_ids(data.rows([by])[by], by)
        counts = (one_hot(data.item, len(data.items)).T @ one_hot(group, len(levels))).toarray().astype(int)
        if len(apart := levels[((counts > 0) & (counts[:, :1] > 0)).sum(axis=0) < 2]):
            raise ModelError(
                f"Each group of {by} is compared with the first, {levels[0]}, and {listing(apart)} have fewer than two "
                "items in common with it. To put another group first, make the column a Categorical."
            )
        return cls(by, levels, group, counts)


def refit(draws: Draws, by: str, request: Request) -> Draws:
    """The fit in which each group has its own items. That is this one, if its model has them."""
    if draws.design.classes > 1:
        raise ModelError(
            "In a mixture each latent class has a scale of its own, so groups have no one ability to be equal in. "
            f"Use dif() on the model without classes, or put {by} into membership= and see class_differences()."
        )
    if draws.design.latent.residual is None:
        raise ModelError("This model has no (1|person) in ability, so it cannot compare persons of equal ability.")
    if draws.design.latent.loadings is not None:
        raise ModelError(
            "Where items are on several traits, a group's shift on one trait cannot be told from DIF in the items that "
            "set it apart. Use dif() on a model with each item on its main trait."
        )
    _Groups.of(draws.design, by)
    key = "dif", by, tuple(request.options.items())
    if key not in draws.cache:
        design = with_items_by_group(draws.design, by)
        if design is not draws.design and draws.record.extension is not None:
            raise ModelError("DIF needs a refit, which cannot carry added variables. Use the model without them.")
        found = draws if design is draws.design else _fitted(design, by, request)
        draws.cache[key] = None if found is draws else found
    found = draws.cache[key] or draws
    if not found.diagnosis.ok:
        warn("\n".join([f"The DIF model: {found.diagnosis.verdict}", *found.diagnosis.problems]), ConvergenceWarning)
    return found


def _fitted(design: Design, by: str, request: Request) -> Draws:
    draws = Draws.of_whole_run(design, request)
    note = (
        f"Every item is free to differ by {by}, so only priors determine the terms for {by}. Take the gap from dif()."
    )
    return replace(draws, diagnosis=replace(draws.diagnosis, notes=[*draws.diagnosis.notes, note]))


def dif(draws: Draws, by: str, criterion: Criterion, ci_prob: float, request: Request) -> pd.DataFrame:
    """Each group against the first, trait by trait."""
    trusted = None
    if criterion.anchors is not None:
        trusted = np.isin(np.arange(len(draws.design.data.items)), chosen_items(draws.design, criterion.anchors))
    draws = refit(draws, by, request)
    design, groups, values = draws.design, _Groups.of(draws.design, by), draws.flat(_DRAWS)
    traits = np.zeros_like(design.item_traits) if by in design.latent.trait_columns else design.item_traits
    lines, sds = _lines(design, values, groups, traits)
    tables = []
    for group, trait in np.ndindex(len(groups.levels), traits.max() + 1):
        items = np.flatnonzero((traits == trait) & (groups.counts[:, [0, group]] > 0).all(axis=1))
        if group == 0 or not len(items):
            continue
        name = f"{groups.levels[group]} - {groups.levels[0]}"
        if trusted is not None and not trusted[items].any():
            raise ModelError(f"anchors= needs one of the items {listing(design.data.items[items])}, to compare {name}.")
        reference, focal = (Lines(*(part[:, items, side] for part in lines)) for side in (0, group))
        found = compare(reference, focal, not design.sd_is_unit, None if trusted is None else trusted[items])
        if trusted is None and found.is_unclear:
            warn(f"For {name} no majority of the items agree, so the zero is uncertain. Name sound items in anchors=.")
        sd_ratio = found.unit if design.sd_is_unit else sds[:, trait, group] / sds[:, trait, 0]
        table = _table(design, found, sd_ratio, criterion, ci_prob)
        table.insert(0, "groups", name)
        table = table.assign(n_reference=groups.counts[items, 0], n_focal=groups.counts[items, group])
        tables.append(table.set_axis(design.data.items[items]))
    table = labelled(pd.concat(tables), ci_prob)
    table.attrs |= {"by": by, "size": criterion.size}
    return table


def _lines(design: Design, values: Values, groups: _Groups, traits: np.ndarray) -> tuple[Lines, np.ndarray]:
    """The items ``[sample, item, group]`` on each group's own scale, and the SDs of `_populations`.

    That scale has its origin at the group's mean and, where the persons' SD is the unit, that of the group.
    """
    data, shape = design.data, (count(values), *groups.counts.shape)

    def by_group(predictor: Predictor) -> np.ndarray:
        """What describes the persons is taken in each group. The rest, such as raters, is held equal."""

        def is_of_group(needs: frozenset[str]) -> bool:
            return groups.by in needs or needs <= design.person_columns

        within = at_items(predictor.only(is_of_group), data, groups.of_response)
        equal = at_items(predictor.only(lambda needs: not is_of_group(needs)), data)
        total = evaluate(within, values) + np.repeat(evaluate(equal, values) - equal.offset, shape[2], axis=-1)
        return np.broadcast_to(total, (shape[0], 1, shape[1] * shape[2])).reshape(shape)

    means, sds = _populations(design, values, groups, traits)
    slope = discrimination_from(design, by_group(design.without_persons("discrimination")))
    easiness = by_group(design.without_persons("easiness")) + slope * means[:, traits]
    return Lines(slope * sds[:, traits] if design.sd_is_unit else slope, easiness), sds


def _populations(design: Design, values: Values, groups: _Groups, traits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the residual SD ``[sample, trait, group]`` of the populations that the groups come from.

    Each has its own persons' covariates. Schools and the like are a sample too, so their effects are left out.
    """
    data, n_groups, columns = design.data, len(groups.levels), design.ability_columns | {groups.by}
    ability, residual = (design.predictors[name].within(columns) for name in ("ability", "residual"))
    fixed = (t for t in ability if t.grouping is None or t.grouping.columns == (groups.by,))
    ability, spread, (term,) = Predictor(tuple(fixed)), design.predictors["spread"], residual.terms
    # One response for each person, trait and group, gathered into cells with the same covariates.
    place = traits[data.item] * n_groups + groups.of_response
    rows = np.unique(data.person.astype(np.int64) * (place.max() + 1) + place, return_index=True)[1]
    frame, cell = data.cells(ability.columns | spread.columns | (term.columns - {"person"}))
    counts = (one_hot(cell[rows], len(frame)).T @ one_hot(place[rows], (traits.max() + 1) * n_groups)).toarray()
    shares, shape = counts / np.maximum(counts.sum(axis=0), 1), (count(values), -1, n_groups)

    block = design.block_of(term.variable)
    assert block is not None
    means, variances = np.zeros((2, count(values), shares.shape[1]))
    for part in slices(len(frame), count(values) * block.width):
        cells = frame.iloc[part]
        variance = ((term.slopes(cells).toarray() @ block.factor(values)) ** 2).sum(axis=-1)
        variances += (variance * np.exp(2 * evaluate(spread.at(cells), values)))[:, 0] @ shares[part]
        means += (evaluate(ability.at(cells), values) + np.zeros((count(values), 1, 1)))[:, 0] @ shares[part]
    return means.reshape(shape), np.sqrt(variances).reshape(shape)


def _table(
    design: Design, found: Comparison, sd_ratio: np.ndarray, criterion: Criterion, ci_prob: float
) -> pd.DataFrame:
    dif, size = found.difference, criterion.size
    steeper = found.focal_slope - found.reference_slope
    # A difference in slopes counts if it is large both in logits for each unit of ability, and as a ratio.
    margin = np.maximum(size, np.expm1(size) * np.minimum(np.abs(found.focal_slope), np.abs(found.reference_slope)))
    p_exceeds = np.mean([dif > size, dif < -size, steeper > margin, steeper < -margin], axis=1).max(axis=0)
    table = describe(dif, ci_prob, "dif").assign(p_exceeds=p_exceeds, flagged=p_exceeds > criterion.probability)
    table = table.assign(**describe(found.origin[:, None], ci_prob, "gap").iloc[0], ets=_ets_classes(dif))
    if design.has_item_slopes:
        ratios = describe(found.focal_slope / found.reference_slope, ci_prob, "slope_ratio", median=True)
        table = table.join(ratios).assign(ability=found.ability)
    return table.assign(
        **describe(sd_ratio[:, None], ci_prob, "sd_ratio", median=True).iloc[0], p_agrees=found.p_agrees
    )


def _ets_classes(dif: np.ndarray) -> np.ndarray:
    """Zieky's rules, with posterior probabilities in place of the tests at the 5% level."""
    deltas = dif * np.sign(dif.mean(axis=0)) / _LOGITS_PER_DELTA
    is_large = (deltas.mean(axis=0) >= 1.5) & ((deltas > 1).mean(axis=0) > 0.95)
    is_moderate = (deltas.mean(axis=0) >= 1) & ((deltas > 0).mean(axis=0) > 0.975)
    return np.select([is_large, is_moderate], ["C", "B"], "A")
