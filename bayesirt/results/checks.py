"""Posterior predictive checks: the data beside replicates that the fitted model makes."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesirt.data.classical import correlations, rest_scores
from bayesirt.errors import ModelError
from bayesirt.families.arrays import NUMPY
from bayesirt.model.predictors import Rows, log_class_priors
from bayesirt.model.simulation import draw_scores, in_class, pick
from bayesirt.model.values import taken
from bayesirt.progress import with_progress
from bayesirt.results.draws import Draws
from bayesirt.results.items import chosen_items
from bayesirt.results.joint import Joint
from bayesirt.results.persons import ability_draws, ability_names
from bayesirt.results.scoring import persons
from bayesirt.results.summaries import describe, interval, labelled

DRAWS = 500
MAX_PAIRED_ITEMS = 500
_MIN_PAIR = 10  # persons who answered both items


@dataclass(frozen=True)
class _Draw:
    """One draw's view of each response."""

    log_p: np.ndarray  # [response, category]
    points: np.ndarray  # [response, category], what each adds to a raw score
    mean: np.ndarray  # of the points
    variance: np.ndarray

    def points_of(self, scores: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.points, scores[:, None], axis=1)[:, 0]


def _replicates(draws: Draws, seed: int | None) -> Iterator[tuple[_Draw, np.ndarray]]:
    """For each draw, what the model expects of the same persons, and scores drawn from that."""
    design, joint, rng = draws.design, Joint.of(draws, DRAWS, seed), draws.rng("checks", seed)
    rows, points = Rows.of_responses(design), design.data.points_table[design.data.item].astype(float)
    for sample in with_progress(range(len(joint)), "Replicating"):
        log_p = in_class(design, rows.log_probabilities(taken(joint.values, sample)), joint.member[sample])
        weighted = np.exp(log_p) * points
        mean, square = np.einsum("rc->r", weighted), np.einsum("rc,rc->r", weighted, points)
        yield _Draw(log_p, points, mean, np.maximum(square - mean**2, 1e-12)), pick(log_p, rng)


def _both(
    draws: Draws, seed: int | None, statistic: Callable[[_Draw, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A statistic of the data and of a replicate, at each draw."""
    scores = draws.design.data.score
    with np.errstate(invalid="ignore", divide="ignore"):
        pairs = [(statistic(draw, scores), statistic(draw, replicate)) for draw, replicate in _replicates(draws, seed)]
    return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])


def _p_values(observed: np.ndarray, replicated: np.ndarray, two_sided: bool = True) -> np.ndarray:
    """How often replicates are as extreme as the data. Ties and the data itself count, so it is never 0."""
    usable = (~np.isnan(observed + replicated)).sum(axis=0)
    above, below = (((sign * replicated >= sign * observed).sum(axis=0) + 1) / (usable + 1) for sign in (1, -1))
    return np.where(usable > 0, np.minimum(2 * np.minimum(above, below), 1) if two_sided else above, np.nan)


def _mean_squares(group: np.ndarray, size: int, draw: _Draw, scores: np.ndarray) -> list[np.ndarray]:
    """Infit and outfit."""
    squares = (draw.points_of(scores) - draw.mean) ** 2
    infit = np.bincount(group, squares, size) / np.bincount(group, draw.variance, size)
    return [infit, np.bincount(group, squares / draw.variance, size) / np.bincount(group, minlength=size)]


def _checked_rate(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise ModelError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    return alpha


def item_fit(draws: Draws, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    design, data, alpha = draws.design, draws.design.data, _checked_rate(alpha)
    size = len(data.items)
    scorer = design.scorers()

    def statistic(draw: _Draw, scores: np.ndarray) -> np.ndarray:
        points = draw.points_of(scores)
        rest = correlations(data.item, points, rest_scores(scorer, data.item, points), size)
        return np.array([*_mean_squares(data.item, size, draw, scores), rest])

    observed, replicated = _both(draws, seed, statistic)
    p = _p_values(observed, replicated)
    parts = [
        describe(observed[:, at], ci_prob, name).assign(**{f"{name}_p": p[at]})
        for at, name in enumerate(("infit", "outfit"))
    ]
    expected = np.ma.masked_invalid(replicated[:, 2]).mean(axis=0).filled(np.nan)
    table = pd.concat(parts, axis=1).assign(item_rest=observed[0, 2], item_rest_expected=expected, item_rest_p=p[2])
    note = np.select(
        [data.counts("item") == 0, np.isnan(p[2])],
        ["no responses", "no item_rest: the item or the rest does not vary"],
        "",
    )
    return labelled(table.assign(flagged=(p < alpha / 3).any(axis=0), note=note).set_axis(data.items), ci_prob)


def person_fit(draws: Draws, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    data, alpha = draws.design.data, _checked_rate(alpha)
    size, each = len(data.persons), np.arange(len(data))

    def statistic(draw: _Draw, scores: np.ndarray) -> np.ndarray:
        surprise = -np.bincount(data.person, draw.log_p[each, scores], size)
        return np.array([*_mean_squares(data.person, size, draw, scores), surprise], dtype=np.float32)

    observed, replicated = _both(draws, seed, statistic)
    answered = data.counts("person") > 0
    p = np.where(answered, _p_values(observed[:, 2], replicated[:, 2], two_sided=False), np.nan)
    table = pd.concat(
        [describe(observed[:, at].astype(float), ci_prob, name) for at, name in enumerate(("infit", "outfit"))],
        axis=1,
    )
    return labelled(
        table.assign(p=p, flagged=p < alpha, note=np.where(answered, "", "no responses")).set_axis(data.persons),
        ci_prob,
    )


def dependence(
    draws: Draws, items: Iterable[Hashable] | None, alpha: float, ci_prob: float, seed: int | None
) -> pd.DataFrame:
    data, chosen, alpha = draws.design.data, chosen_items(draws.design, items), _checked_rate(alpha)
    if len(chosen) > MAX_PAIRED_ITEMS:
        raise ModelError(f"{len(chosen):,} items have too many pairs. Choose at most {MAX_PAIRED_ITEMS} with items=.")
    column = np.full(len(data.items), -1)
    column[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(column[data.item] >= 0)
    cells = data.person[rows], column[data.item[rows]]
    answered = np.zeros((len(data.persons), len(chosen)), dtype=np.float32)
    answered[cells] = 1
    together, residuals = answered.T @ answered, np.zeros_like(answered)
    first, second = np.nonzero(np.triu(together > 0, 1))

    def statistic(draw: _Draw, scores: np.ndarray) -> np.ndarray:
        residuals[cells] = (draw.points_of(scores) - draw.mean)[rows]
        squares = (residuals**2).T @ answered
        return (residuals.T @ residuals)[first, second] / np.sqrt(squares[first, second] * squares[second, first])

    observed, replicated = _both(draws, seed, statistic)
    counts = together[first, second].astype(int)
    p = np.where(counts >= _MIN_PAIR, _p_values(observed, replicated), np.nan)
    table = describe(observed.astype(float), ci_prob, "q3").assign(n_persons=counts, p=p, flagged=p < alpha)
    table["note"] = np.where(counts >= _MIN_PAIR, "", f"no p: fewer than {_MIN_PAIR} persons answered both")
    index = pd.MultiIndex.from_arrays([data.items[chosen[first]], data.items[chosen[second]]], names=["item", "other"])
    return labelled(table.set_axis(index), ci_prob)


def raw_scores(draws: Draws, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    """Replicates have new persons, so that the check tests the shape of the population too."""
    design, data, alpha = draws.design, draws.design.data, _checked_rate(alpha)
    joint, rows, rng = (
        Joint.of(draws, DRAWS, seed),
        Rows.of_responses(design),
        draws.rng("raw scores", seed),
    )
    points = data.points_table
    top = int(np.bincount(data.person, points.max(axis=1)[data.item]).max())
    answered, table = data.counts("person") > 0, data.table("person")

    def histogram(scores: np.ndarray) -> np.ndarray:
        return np.bincount(
            np.bincount(data.person, points[data.item, scores], len(answered)).astype(int)[answered], minlength=top + 1
        )

    replicated = []
    for sample in with_progress(range(len(joint)), "Replicating"):
        values, member = taken(joint.values, sample), joint.member[sample]
        for block in (
            block for block in design.effect_blocks if block.members[0].personal and not design.latent.has_fixed_persons
        ):
            (effects,) = block.members
            values |= block.from_standard(
                values, rng.normal(size=(design.copies(effects), len(effects.levels), effects.width))
            )
        if design.classes > 1:
            member = pick(log_class_priors(design, values, NUMPY, table).T, rng)
        replicated.append(histogram(draw_scores(rows, values, member, rng)))
    observed, counts = histogram(data.score), np.array(replicated)
    p, (lower, upper) = _p_values(observed, counts), interval(counts, ci_prob)
    found = {
        "observed": observed,
        "expected": counts.mean(axis=0),
        "lower": lower,
        "upper": upper,
        "p": p,
        "flagged": p < alpha,
    }
    return labelled(pd.DataFrame(found).rename_axis("score"), ci_prob)


def reliability(draws: Draws, collateral: bool, ci_prob: float) -> pd.DataFrame:
    """The squared correlation of the reported scores with each draw of the true abilities."""
    design = draws.design
    if design.latent.residual is None:
        raise ModelError("This model has no (1|person) in ability, so it measures no persons.")
    scores = persons(draws, collateral, ci_prob)
    columns, true_abilities = ability_names(design), ability_draws(draws, 2 * DRAWS)
    found = []
    for at, name in enumerate(columns):
        weights = (design.data.counts("person") > 0) * (
            scores[f"class_{at + 1}"].to_numpy() if design.classes > 1 else 1.0
        )
        weights /= weights.sum()
        true, reported = (
            side - (side @ weights)[..., None] for side in (true_abilities[:, at], scores[name].to_numpy())
        )
        found.append(((true * reported) @ weights) ** 2 / ((true**2 @ weights) * (reported**2 @ weights) + 1e-300))
    return labelled(
        describe(np.transpose(found), ci_prob, "reliability").set_axis(pd.Index(columns, name="parameter")),
        ci_prob,
    )
