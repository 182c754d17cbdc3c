"""Reliability: the squared correlation of the reported scores with each draw of the true abilities."""

import numpy as np
import pandas as pd

from bayesirt.errors import ModelError
from bayesirt.results.draws import Draws
from bayesirt.results.fixed_persons import for_checking
from bayesirt.results.joint import Joint
from bayesirt.results.persons import SLOW_DRAWS, ability_names
from bayesirt.results.scoring import persons
from bayesirt.results.summaries import describe, labelled


def reliability(draws: Draws, collateral: bool, ci_prob: float) -> pd.DataFrame:
    """For each trait, or among the members of each class."""
    design = draws.design
    if design.latent.residual is None:
        raise ModelError("This model has no (1|person) in ability, so it measures no persons.")
    scores, names, answered = (
        persons(draws, collateral, ci_prob, SLOW_DRAWS),
        ability_names(design),
        design.data.counts("person") > 0,
    )
    joint = Joint.of(for_checking(draws), SLOW_DRAWS)
    by_trait = np.moveaxis(joint.abilities(), 1, 0)
    sides = [(true, answered & (joint.member == k)) for k in range(design.classes) for true in by_trait]
    found = [
        _squared_correlation(true, scores[name].to_numpy(), its) for name, (true, its) in zip(names, sides, strict=True)
    ]
    return labelled(
        describe(np.transpose(found), ci_prob, "reliability").set_axis(pd.Index(names, name="parameter")), ci_prob
    )


def _squared_correlation(true: np.ndarray, reported: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    is_counted = is_counted & ~np.isnan(true + reported)  # a missed occasion may be blank
    true, reported = np.nan_to_num(true), np.nan_to_num(reported)
    weights = is_counted / np.maximum(is_counted.sum(axis=-1, keepdims=True), 1)
    true, reported = (side - (side * weights).sum(axis=-1, keepdims=True) for side in (true, reported))
    both, first, second = ((its * weights).sum(axis=-1) for its in (true * reported, true**2, reported**2))
    return both**2 / (first * second + 1e-300)
