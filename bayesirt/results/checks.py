"""Posterior predictive checks of persons, of pairs of items, and of the raw scores."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from bayesirt.errors import ModelError
from bayesirt.families.arrays import NUMPY
from bayesirt.model.predictors import Rows, log_class_priors
from bayesirt.model.simulation import draw_scores, pick
from bayesirt.model.values import taken
from bayesirt.progress import with_progress
from bayesirt.results.draws import Draws
from bayesirt.results.fixed_persons import for_checking
from bayesirt.results.items import chosen_items
from bayesirt.results.joint import Joint
from bayesirt.results.persons import conditioned
from bayesirt.results.replicates import DRAWS, Compared, Draw, checked_rate, mean_squares
from bayesirt.results.steering import STEERED, answers_steer
from bayesirt.results.summaries import describe, interval, labelled

MAX_PAIRED_ITEMS = 500
_MIN_PAIR = 10  # persons who answered both items


def person_fit(draws: Draws, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    data, alpha = draws.design.data, checked_rate(alpha)
    size, each = len(data.persons), np.arange(len(data))

    def statistic(draw: Draw, scores: np.ndarray) -> np.ndarray:
        surprise = -np.bincount(data.person, draw.log_p[each, scores], size)
        return np.array([*mean_squares(data.person, size, draw, scores), surprise], dtype=np.float32)

    infit, outfit, surprise = Compared.of(draws, seed, statistic).parts()
    answered = data.counts("person") > 0
    # One more unlikely answer adds its log odds to the surprise, so that tail has a scale of about 1 at least.
    p = np.where(answered, surprise.p_values(two_sided=False, least_scale=1.0), np.nan)
    table = describe(infit.observed.astype(float), ci_prob, "infit")
    table = table.join(describe(outfit.observed.astype(float), ci_prob, "outfit"))
    table = table.assign(p=p, flagged=p < alpha, note=np.where(answered, "", "no responses"))
    return labelled(conditioned(table.set_axis(data.persons), draws), ci_prob)


def dependence(
    draws: Draws, items: Iterable[Hashable] | None, alpha: float, ci_prob: float, seed: int | None
) -> pd.DataFrame:
    data, chosen, alpha = draws.design.data, chosen_items(draws.design, items), checked_rate(alpha)
    if len(chosen) > MAX_PAIRED_ITEMS:
        raise ModelError(f"{len(chosen):,} items have too many pairs. Choose at most {MAX_PAIRED_ITEMS} with items=.")
    column = np.full(len(data.items), -1)
    column[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(column[data.item] >= 0)
    places = data.person[rows] * np.int64(len(chosen)) + column[data.item[rows]]
    places, cell, repeats = np.unique(places, return_inverse=True, return_counts=True)
    answered, residuals = np.zeros((2, len(data.persons), len(chosen)), dtype=np.float32)
    answered.flat[places] = 1
    together = answered.T @ answered
    first, second = np.nonzero(np.triu(together > 0, 1))

    def statistic(draw: Draw, scores: np.ndarray) -> np.ndarray:
        """Among those who answered both items. A person's repeated responses count by their mean."""
        residuals.put(places, np.bincount(cell, (draw.points_of(scores) - draw.mean)[rows]) / repeats)
        sums = residuals.T @ answered
        means = sums / together
        products, squares = residuals.T @ residuals - sums * means.T, (residuals**2).T @ answered - sums * means
        spread = np.sqrt(squares[first, second] * squares[second, first])
        return np.where(together[first, second] > 1, np.clip(products[first, second] / spread, -1, 1), np.nan)

    q3 = Compared.of(draws, seed, statistic)
    counts = together[first, second].astype(int)
    p = np.where(counts >= _MIN_PAIR, q3.p_values(), np.nan)
    table = describe(q3.observed.astype(float), ci_prob, "q3").assign(n_persons=counts, p=p, flagged=p < alpha)
    table["note"] = np.where(counts >= _MIN_PAIR, "", f"no p: fewer than {_MIN_PAIR} persons answered both")
    index = pd.MultiIndex.from_arrays([data.items[chosen[first]], data.items[chosen[second]]], names=["item", "other"])
    return labelled(table.set_axis(index), ci_prob)


def raw_scores(draws: Draws, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    """Replicates have new persons, so that the check tests the shape of the population too."""
    has_population, draws = not draws.design.latent.has_fixed_persons, for_checking(draws)
    design, data, alpha = draws.design, draws.design.data, checked_rate(alpha)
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
        for block in (block for block in design.effect_blocks if block.members[0].personal and has_population):
            (effects,) = block.members
            values |= block.from_standard(
                values, rng.normal(size=(design.copies(effects), len(effects.levels), effects.width))
            )
        if design.classes > 1:
            member = pick(log_class_priors(design, values, NUMPY, table).T, rng)
        replicated.append(histogram(draw_scores(rows, values, member, rng)))
    observed, counts = histogram(data.score), np.array(replicated)
    p, (lower, upper) = Compared(observed, counts).p_values(least_scale=1.0), interval(counts, ci_prob)
    note = STEERED if answers_steer(draws) else ""
    p = np.where(bool(note), np.nan, p)
    found = {
        "observed": observed,
        "expected": counts.mean(axis=0),
        "lower": lower,
        "upper": upper,
        "p": p,
        "flagged": p < alpha,
        "note": note and f"no p: {note}",
    }
    return labelled(pd.DataFrame(found).rename_axis("score"), ci_prob)
