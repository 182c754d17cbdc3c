"""The fit of each item, or of each level of another grouping, such as the raters."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from bayesirt.data.classical import above_item_means, correlations
from bayesirt.data.labels import code_ids, combine
from bayesirt.formula.encoding import require_columns
from bayesirt.model.predictors import trait_slopes
from bayesirt.results import score_groups
from bayesirt.results.draws import Draws
from bayesirt.results.fixed_persons import for_checking
from bayesirt.results.replicates import DRAWS, Answers, Check, Compared, averager, checked_rate, mean_squares
from bayesirt.results.steering import STEERED, answers_steer
from bayesirt.results.summaries import describe, labelled

# An item is unrelated to the rest if it follows them by less than this share of what the typical item does.
_UNRELATED = 0.25


def _signs(draws: Draws) -> np.ndarray:
    """With `signed=True`, an item that runs against its trait counts in reverse."""
    design = draws.design
    if not design.spec.signed:
        return np.ones(len(design.data.items))
    slopes = trait_slopes(design, draws.flat(DRAWS)).mean(axis=(0, 1))
    return np.where(slopes[np.arange(len(slopes)), design.item_traits] < 0, -1.0, 1.0)


class _Rest:
    """Each response beside how its person did on the same trait outside its group."""

    def __init__(self, draws: Draws, group: np.ndarray, n_groups: int) -> None:
        self.item, self.scorer, self.n_groups = draws.design.data.item, draws.design.scorers(), n_groups
        self.signs = _signs(draws)[self.item]
        self.cell = combine([self.scorer, group], len(group))[0]
        n_others = np.bincount(self.scorer)[self.scorer] - np.bincount(self.cell)[self.cell]
        self.rows = slice(None) if n_others.all() else np.flatnonzero(n_others)
        self.group, self.n_others = group[self.rows], n_others[self.rows]

    def correlations(self, points: np.ndarray) -> np.ndarray:
        above = above_item_means(self.item, points) * self.signs
        others = np.bincount(self.scorer, above)[self.scorer] - np.bincount(self.cell, above)[self.cell]
        return correlations(self.group, above[self.rows], others[self.rows] / self.n_others, self.n_groups)

    def are_unrelated(self, points: np.ndarray, traits: np.ndarray, level: float) -> np.ndarray:
        """From the data alone, since a prior lends a slope even to an item that has none.

        A correlation over its item's SD is about in proportion to the slope, however easy the item is.
        """
        n, above = np.bincount(self.group, minlength=self.n_groups), above_item_means(self.item, points)[self.rows]
        with np.errstate(invalid="ignore", divide="ignore"):
            found, sd = self.correlations(points), np.sqrt(np.bincount(self.group, above**2, self.n_groups) / n)
            typical = np.minimum(sd * pd.Series(found / sd).groupby(traits).transform("median").to_numpy(), 1)
        # A rater's responses come several from each person, and tell little more than one each.
        n_persons = np.bincount(self.group[np.unique(self.cell[self.rows], return_index=True)[1]], minlength=len(n))
        return (found < _UNRELATED * typical) & (special.ndtr((found - typical) * np.sqrt(n_persons)) < level)


def item_fit(draws: Draws, by: str, alpha: float, ci_prob: float) -> Check:
    data, alpha = draws.design.data, checked_rate(alpha)
    draws, by = for_checking(draws), data.id_names.get(by, by)
    require_columns(data, [by], "by=")
    group, levels = (data.item, data.items) if by == "item" else code_ids(data.rows([by])[by], by)
    rest, counts = _Rest(draws, group, len(levels)), pd.Series(np.bincount(group, minlength=len(levels)), levels)
    observed, to_means = rest.correlations(data.points), averager(group, len(levels))

    def statistic(answers: Answers) -> np.ndarray:
        item_rest = observed if answers.are_observed else rest.correlations(answers.points)
        return np.array([*mean_squares(to_means, answers), item_rest])

    return Check(statistic, partial(_table, draws, by, rest, counts, alpha, ci_prob))


def _table(
    draws: Draws, by: str, rest: _Rest, counts: pd.Series, alpha: float, ci_prob: float, compared: Compared
) -> pd.DataFrame:
    design, data, levels = draws.design, draws.design.data, counts.index
    infit, outfit, item_rest = compared.parts()
    table = describe(infit.observed, ci_prob, "infit").assign(infit_p=infit.p_values())
    # One surprising answer can make outfit as large as one likes.
    outfit_p = outfit.p_values(least_scale=np.inf)
    table = table.join(describe(outfit.observed, ci_prob, "outfit")).assign(outfit_p=outfit_p)
    expected = np.ma.masked_invalid(item_rest.replicated).mean(axis=0).filled(np.nan)
    table = table.assign(item_rest=item_rest.observed[0], item_rest_expected=expected, item_rest_p=item_rest.p_values())
    notes = {
        "no responses": counts.to_numpy() == 0,
        "no item_rest: it or the rest does not vary, or there is no rest": table["item_rest_p"].isna(),
    }
    if by == "item":
        table = table.join(score_groups.s_x2(design, draws.flat(DRAWS)))
        why = score_groups.obstacle(design) or (
            f"it needs {score_groups.MIN_PERSONS} persons who answered the same 3 to {score_groups.MAX_ITEMS} items, "
            "and more score groups than parameters"
        )
        notes[f"no s_x2: {why}"] = table["s_x2"].isna()

    if answers_steer(draws):
        table[table.columns.intersection(["item_rest_expected", "item_rest_p", "s_x2", "s_x2_df", "s_x2_p"])] = np.nan
        notes = {
            "no responses": notes["no responses"],
            f"infit and outfit only: {STEERED}": np.ones(len(table), dtype=bool),
        }

    p = table.filter(regex="_p$")
    level, traits = alpha / (p.shape[1] + 1), design.item_traits if by == "item" else np.zeros(len(levels))
    unrelated = rest.are_unrelated(data.points, traits, level)
    if by != "item":
        # One noisy rater makes the model expect noise of all, and so makes the sound ones look too orderly.
        is_noisier = [table["infit"] > 1, table["outfit"] > 1, table["item_rest"] < table["item_rest_expected"]]
        p = p.where(np.transpose(is_noisier))
    flagged, note = (p < level).any(axis=1) | unrelated, np.select(list(notes.values()), list(notes), "")
    return labelled(table.assign(unrelated=unrelated, flagged=flagged, note=note).set_axis(levels), ci_prob)
