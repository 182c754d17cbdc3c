"""Posterior predictive checks: the data beside replicates that the fitted model makes."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesirt.data.classical import correlations, rest_scores
from bayesirt.errors import ModelError
from bayesirt.families.backend import NUMPY
from bayesirt.posterior.draws import describe, from_standard, interval, labelled, with_progress
from bayesirt.posterior.joint import Joint
from bayesirt.posterior.persons import ability_draws, ability_names
from bayesirt.posterior.posterior import Posterior
from bayesirt.posterior.simulate import draw_scores, in_own_class, pick
from bayesirt.posterior.tables import chosen_items
from bayesirt.predictors import Rows, log_class_priors

DRAWS = 500
MAX_PAIRED_ITEMS = 500
_MIN_PAIR = 10  # persons who answered both items


@dataclass(frozen=True)
class _Draw:
    """One draw's view of each response."""

    log_p: np.ndarray  # [response, category]
    mean: np.ndarray
    variance: np.ndarray


def _replicates(posterior: Posterior, seed: int | None) -> Iterator[tuple[_Draw, np.ndarray]]:
    """For each draw, what the model expects of the same persons, and scores drawn from that."""
    joint, rows, rng = (
        Joint.of(posterior, DRAWS, seed),
        Rows.of_responses(posterior.design),
        posterior.rng("checks", seed),
    )
    for sample in with_progress(range(len(joint)), "Replicating"):
        values = {name: value[sample] for name, value in joint.values.items()}
        log_p = in_own_class(rows, rows.log_probabilities(values), joint.member[sample])
        p, scores = np.exp(log_p), np.arange(log_p.shape[-1], dtype=float)
        mean = p @ scores
        yield _Draw(log_p, mean, np.maximum(p @ scores**2 - mean**2, 1e-12)), pick(log_p, rng)


def _both(
    posterior: Posterior, seed: int | None, statistic: Callable[[_Draw, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A statistic of the data and of a replicate, at each draw."""
    scores = posterior.design.data.score
    with np.errstate(invalid="ignore", divide="ignore"):
        pairs = [
            (statistic(draw, scores), statistic(draw, replicate)) for draw, replicate in _replicates(posterior, seed)
        ]
    return np.array([pair[0] for pair in pairs]), np.array([pair[1] for pair in pairs])


def _p_values(observed: np.ndarray, replicated: np.ndarray, two_sided: bool = True) -> np.ndarray:
    """How often replicates are as extreme as the data. Ties and the data itself count, so it is never 0."""
    usable = (~np.isnan(observed + replicated)).sum(axis=0)
    above, below = (((sign * replicated >= sign * observed).sum(axis=0) + 1) / (usable + 1) for sign in (1, -1))
    return np.where(usable > 0, np.minimum(2 * np.minimum(above, below), 1) if two_sided else above, np.nan)


def _mean_squares(group: np.ndarray, size: int, draw: _Draw, scores: np.ndarray) -> list[np.ndarray]:
    """Infit and outfit."""
    squares = (scores - draw.mean) ** 2
    infit = np.bincount(group, squares, size) / np.bincount(group, draw.variance, size)
    return [infit, np.bincount(group, squares / draw.variance, size) / np.bincount(group, minlength=size)]


def _checked_rate(alpha: float) -> float:
    if not 0 < alpha < 1:
        raise ModelError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    return alpha


def item_fit(posterior: Posterior, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    design, data, alpha = posterior.design, posterior.design.data, _checked_rate(alpha)
    size = len(data.items)
    scorer = design.scorers()

    def statistic(draw: _Draw, scores: np.ndarray) -> np.ndarray:
        rest = correlations(data.item, scores, rest_scores(scorer, data.item, scores), size)
        return np.array([*_mean_squares(data.item, size, draw, scores), rest])

    observed, replicated = _both(posterior, seed, statistic)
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


def person_fit(posterior: Posterior, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    data, alpha = posterior.design.data, _checked_rate(alpha)
    size, each = len(data.persons), np.arange(len(data))

    def statistic(draw: _Draw, scores: np.ndarray) -> np.ndarray:
        surprise = -np.bincount(data.person, draw.log_p[each, scores], size)
        return np.array([*_mean_squares(data.person, size, draw, scores), surprise], dtype=np.float32)

    observed, replicated = _both(posterior, seed, statistic)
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
    posterior: Posterior, items: Iterable[Hashable] | None, alpha: float, ci_prob: float, seed: int | None
) -> pd.DataFrame:
    data, chosen, alpha = posterior.design.data, chosen_items(posterior.design, items), _checked_rate(alpha)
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
        residuals[cells] = (scores - draw.mean)[rows]
        squares = (residuals**2).T @ answered
        return (residuals.T @ residuals)[first, second] / np.sqrt(squares[first, second] * squares[second, first])

    observed, replicated = _both(posterior, seed, statistic)
    counts = together[first, second].astype(int)
    p = np.where(counts >= _MIN_PAIR, _p_values(observed, replicated), np.nan)
    table = describe(observed.astype(float), ci_prob, "q3").assign(n_persons=counts, p=p, flagged=p < alpha)
    table["note"] = np.where(counts >= _MIN_PAIR, "", f"no p: fewer than {_MIN_PAIR} persons answered both")
    index = pd.MultiIndex.from_arrays([data.items[chosen[first]], data.items[chosen[second]]], names=["item", "other"])
    return labelled(table.set_axis(index), ci_prob)


def raw_scores(posterior: Posterior, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    """Replicates have new persons, so that the check tests the shape of the population too."""
    design, data, alpha = posterior.design, posterior.design.data, _checked_rate(alpha)
    joint, rows, rng = (
        Joint.of(posterior, DRAWS, seed),
        Rows.of_responses(design),
        posterior.rng("raw scores", seed),
    )
    top = int(np.bincount(data.person, design.item_categories[data.item] - 1).max())
    answered, table = data.counts("person") > 0, data.table("person")

    def histogram(scores: np.ndarray) -> np.ndarray:
        return np.bincount(np.bincount(data.person, scores, len(answered)).astype(int)[answered], minlength=top + 1)

    replicated = []
    for sample in with_progress(range(len(joint)), "Replicating"):
        values, member = {name: value[sample] for name, value in joint.values.items()}, joint.member[sample]
        for effects in (e for e in design.effects if e.personal and not design.fixed_persons):
            standard = rng.normal(size=(design.copies(effects), len(effects.levels), effects.width))
            values[effects.name] = from_standard(effects, values, standard)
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


def reliability(posterior: Posterior, scores: pd.DataFrame, ci_prob: float) -> pd.DataFrame:
    """The squared correlation of the reported scores with each draw of the true abilities."""
    design = posterior.design
    if design.own is None:
        raise ModelError("This model has no (1|person) in ability, so it measures no persons.")
    names, draws = ability_names(design), ability_draws(posterior, 2 * DRAWS)
    found = []
    for at, name in enumerate(names):
        weights = (design.data.counts("person") > 0) * (
            scores[f"class_{at + 1}"].to_numpy() if design.classes > 1 else 1.0
        )
        weights /= weights.sum()
        true, reported = (own - (own @ weights)[..., None] for own in (draws[:, at], scores[name].to_numpy()))
        found.append(((true * reported) @ weights) ** 2 / ((true**2 @ weights) * (reported**2 @ weights) + 1e-300))
    return labelled(
        describe(np.transpose(found), ci_prob, "reliability").set_axis(pd.Index(names, name="parameter")),
        ci_prob,
    )
