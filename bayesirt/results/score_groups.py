"""S-X2 (Orlando and Thissen, 2000; Kang and Chen, 2008): each item's responses within groups of equal raw score."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from bayesirt.data.booklets import answered
from bayesirt.data.labels import distinct_sets
from bayesirt.families.arrays import NUMPY
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.predictors import BlockRows, item_predictors
from bayesirt.model.values import Values, count
from bayesirt.results.persons import population

MIN_PERSONS = 50  # who answered exactly the same items
MAX_ITEMS = 300  # among those
_MAX_SETS = 100
_MIN_EXPECTED = 1.0
_NODES = np.linspace(-6, 6, 121)


def obstacle(design: Design) -> str | None:
    """Why raw scores cannot be predicted from one ability and the items, if they cannot."""
    data, traits = design.data, design.latent.traits
    has_traits = design.latent.variables == {RESIDUAL} and traits is not None and traits.label in data.item_table
    if design.latent.loadings is not None or not (design.latent.is_one_number or has_traits):
        return "it needs one person effect for each item"
    of_items = frozenset(data.table("item").columns)
    if not design.predictors["ability"].columns <= design.ability_columns or any(
        not design.predictors[name].columns <= of_items for name in design.items.predictors
    ):
        return "the model varies within items"
    return "responses are repeated" if answered(data).nnz < len(data) else None


def s_x2(design: Design, values: Values) -> pd.DataFrame:
    """At the posterior mean of the items, summed over the sets of items that many answered. Blank if there is none."""
    statistic, cells = np.zeros((2, len(design.data.items)))
    for item, observed, expected in tables(design, values) if obstacle(design) is None else ():
        for seen, due in _pooled(observed, expected):
            statistic[item] += np.sum((seen - due) ** 2 / due)
            cells[item] += len(due) - 1
    df = cells - _n_estimated(design)
    table = pd.DataFrame({"s_x2": statistic, "s_x2_df": df, "s_x2_p": stats.chi2.sf(statistic, np.maximum(df, 1))})
    return table.where(table["s_x2_df"] > 0)


def _n_estimated(design: Design) -> np.ndarray:
    """How many parameters each item has to itself. Those of a nominal item's distractors hardly bear on its key."""
    items, total = design.data.table("item"), np.zeros(len(design.data.items))
    for name in design.items.predictors:
        predictor, series = design.predictors[name], design.items.series.get(name)
        if any("item" in term.columns for term in predictor) and not (series and series.is_common):
            counts = [
                name in block.predictors.values() and not (series and block.family.categories == "options")
                for block in design.items.blocks
            ]
            total += np.array(counts)[design.item_blocks] & predictor.is_free(items)
    return total


def tables(design: Design, values: Values) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each such set and each item in it, the observed and expected counts ``[raw score, item's points]``."""
    data, shape, points = design.data, (count(values), design.classes, len(design.data.items)), design.data.points
    linear = {name: np.broadcast_to(its, shape).mean(axis=0) for name, its in item_predictors(design, values).items()}
    for trait in range(design.latent.n_traits):
        rows = np.flatnonzero(design.item_traits[data.item] == trait)
        pattern, _ = distinct_sets(data.person[rows], data.item[rows], len(data.persons))
        sizes = np.bincount(pattern)
        for number in (at for at in np.argsort(-sizes, kind="stable")[:_MAX_SETS] if sizes[at] >= MIN_PERSONS):
            within = rows[pattern[data.person[rows]] == number]
            items = np.unique(data.item[within])
            if not 2 < len(items) <= MAX_ITEMS:
                continue
            scores = points[within[np.lexsort((data.item[within], data.person[within]))]].reshape(-1, len(items))
            group = replace(design, data=data.subset(pattern == number, np.ones(len(data.items), dtype=bool)))
            chances, weights = _chances(group, values, linear, items, trait)
            totals = scores.sum(axis=1)
            for item, own, joint in zip(items, scores.T, _joint_with_raw_score(chances, weights), strict=True):
                observed = np.bincount(totals * joint.shape[1] + own, minlength=joint.size).reshape(joint.shape)
                given_score = joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)
                yield item, observed, given_score * observed.sum(axis=1, keepdims=True)


def _chances(
    design: Design, values: Values, linear: dict[str, np.ndarray], items: np.ndarray, trait: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each item's chances ``[node, points]``, and the nodes' weights, over the population of every class."""
    assert design.latent.residual is not None
    prior, sds = population(design, values), design.latent.residual.sd_values(values)[..., trait]
    sd = np.sqrt(((sds * prior.spread[..., trait]) ** 2 + prior.covariance[..., trait, trait]).mean(axis=0))
    ability = prior.mean[..., trait].mean(axis=0) + _NODES[:, None] * sd
    weights = (np.exp(prior.log_share).mean(axis=0) * stats.norm.pdf(_NODES)[:, None]).ravel()
    rows = BlockRows(design.items, design.item_blocks[items])
    by_category = np.exp(
        rows.log_probabilities(NUMPY, ability[..., None] + np.zeros(len(items)), lambda name: linear[name][:, items])
    ).reshape(len(weights), len(items), -1)
    points = design.data.points_table[items]
    return [by_category[:, at] @ np.eye(its.max() + 1)[its] for at, its in enumerate(points)], weights / weights.sum()


def _joint_with_raw_score(chances: list[np.ndarray], weights: np.ndarray) -> Iterator[np.ndarray]:
    """For each item, the probability of each ``[raw score, item's points]``, by Lord and Wingersky's recursion."""

    def with_item(scores: np.ndarray, item: np.ndarray) -> np.ndarray:
        found = np.zeros((len(scores), scores.shape[1] + item.shape[1] - 1))
        for points in range(item.shape[1]):
            found[:, points : points + scores.shape[1]] += scores * item[:, [points]]
        return found

    before, after = weights[:, None], [np.ones((len(weights), 1))]
    for item in chances[:0:-1]:
        after.append(with_item(after[-1], item))
    for item, later in zip(chances, reversed(after), strict=True):
        others = np.add.outer(np.arange(before.shape[1]), np.arange(later.shape[1])).ravel()
        size = others[-1] + item.shape[1]
        yield np.column_stack(
            [
                np.bincount(others + points, ((before * item[:, [points]]).T @ later).ravel(), size)
                for points in range(item.shape[1])
            ]
        )
        before = with_item(before, item)


def _pooled(observed: np.ndarray, expected: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Neighbouring raw scores pooled until two cells expect enough, and then neighbouring cells until all do."""
    both = np.stack([observed, expected], axis=-1)[(expected > 0).sum(axis=1) > 1]
    for row in _runs(both, lambda total: np.sum(total[:, 1] >= _MIN_EXPECTED) > 1):
        cells = np.array(_runs(row, lambda total: total[1] >= _MIN_EXPECTED))
        yield cells[:, 0], cells[:, 1]


def _runs(parts: np.ndarray, is_enough: Callable[[np.ndarray], object]) -> list[np.ndarray]:
    """The sums of the shortest runs that are enough. What is left over joins the last."""
    runs, total = [], np.zeros(parts.shape[1:])
    for part in parts:
        if is_enough(total := total + part):
            runs.append(total)
            total = np.zeros(parts.shape[1:])
    return [*runs[:-1], runs[-1] + total] if runs else []
