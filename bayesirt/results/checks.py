"""Posterior predictive checks of persons, and of the raw scores."""

import numpy as np
import pandas as pd

from bayesirt.families.arrays import NUMPY
from bayesirt.model.predictors import Rows, log_class_priors
from bayesirt.model.simulation import draw_scores, pick
from bayesirt.model.values import count, flattened, slices, taken
from bayesirt.progress import in_threads
from bayesirt.results.draws import Draws
from bayesirt.results.fixed_persons import for_checking
from bayesirt.results.joint import Joint
from bayesirt.results.persons import conditioned
from bayesirt.results.replicates import DRAWS, Answers, Check, Compared, averager, checked_rate, mean_squares
from bayesirt.results.steering import STEERED, answers_steer
from bayesirt.results.summaries import describe, interval, labelled


def person_fit(draws: Draws, alpha: float, ci_prob: float) -> Check:
    data, alpha = draws.design.data, checked_rate(alpha)
    counts, to_means = data.counts("person"), averager(data.person, len(data.persons))

    def statistic(answers: Answers) -> np.ndarray:
        surprise = -counts * (to_means @ answers.log_p)
        return np.array([*mean_squares(to_means, answers), surprise], dtype=np.float32)

    def table(compared: Compared) -> pd.DataFrame:
        infit, outfit, surprise = compared.parts()
        # One more unlikely answer adds its log odds to the surprise, so that tail has a scale of about 1 at least.
        p = np.where(counts > 0, surprise.p_values(two_sided=False, least_scale=1.0), np.nan)
        found = describe(infit.observed.astype(float), ci_prob, "infit")
        found = found.join(describe(outfit.observed.astype(float), ci_prob, "outfit"))
        found = found.assign(p=p, flagged=p < alpha, note=np.where(counts > 0, "", "no responses"))
        return labelled(conditioned(found.set_axis(data.persons), draws), ci_prob)

    return Check(statistic, table)


def raw_scores(draws: Draws, alpha: float, ci_prob: float, seed: int | None) -> pd.DataFrame:
    """Replicates have new persons, so that the check tests the shape of the population too."""
    has_population, draws = not draws.design.latent.has_fixed_persons, for_checking(draws)
    design, data, alpha = draws.design, draws.design.data, checked_rate(alpha)
    kept = flattened(draws.counted_values, DRAWS) if has_population else Joint.of(draws, DRAWS, seed).values
    rows, rngs = Rows.of_responses(design), draws.rng("raw scores", seed).spawn(count(kept))
    points = data.points_table
    top = int(np.bincount(data.person, points.max(axis=1)[data.item]).max())
    answered, table = data.counts("person") > 0, data.table("person")

    def histogram(scores: np.ndarray) -> np.ndarray:
        return np.bincount(
            np.bincount(data.person, points[data.item, scores], len(answered)).astype(int)[answered], minlength=top + 1
        )

    def replicate(sample: int) -> np.ndarray:
        values, member, rng = taken(kept, sample), np.zeros(len(table), dtype=int), rngs[sample]
        for block in (block for block in design.effect_blocks if block.members[0].personal and has_population):
            (effects,) = block.members
            values |= block.from_standard(
                values, rng.normal(size=(design.copies(effects), len(effects.levels), effects.width))
            )
        if design.classes > 1:
            member = pick(np.exp(log_class_priors(design, values, NUMPY, table)).T, rng)
        return histogram(draw_scores(rows, values, member, rng))

    parts = slices(len(rngs), len(data) * points.shape[1])
    by_part = in_threads(lambda part: [*map(replicate, range(part.start, part.stop))], parts, "Replicating")
    observed, counts = histogram(data.score), np.concatenate(by_part)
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
