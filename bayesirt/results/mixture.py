"""How a mixture's classes differ."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.loadings import DIRECTION
from bayesirt.model.predictors import item_predictors, trait_slopes
from bayesirt.model.values import Values, count
from bayesirt.results.draws import Draws
from bayesirt.results.summaries import describe, labelled
from bayesirt.sampling.classes import common_shift, item_differences


def class_differences(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design, values, tables = draws.design, draws.flat(), []
    for first, second in combinations(range(design.classes), 2):
        for name, differences in item_differences(design, values, first, second).items():
            items = _scale_names(design) if name == "shift" else design.data.items
            described = (
                np.ptp(differences, axis=0) > 0 if name.startswith(DIRECTION) else items.isin(design.items.having(name))
            )
            described |= name == "shift"
            labels = pd.DataFrame({"item": items, "parameter": name, "classes": f"{second + 1} - {first + 1}"})
            tables.append(
                labels.join(describe(differences, ci_prob)).assign(p_positive=(differences > 0).mean(axis=0))[described]
            )
    columns = ["item", "parameter", "classes", "mean", "sd", "lower", "upper", "p_positive"]
    return labelled((pd.concat(tables) if tables else pd.DataFrame(columns=columns)).set_index("item"), ci_prob)


def _scale_names(design: Design) -> pd.Index:
    scales, traits = np.unique(design.latent.scales), design.latent.traits
    return pd.Index(
        ["(all items)"] if traits is None or len(scales) == 1 else [f"({its})" for its in traits.levels[scales]]
    )


def class_scales(design: Design, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The unit and the origin ``[sample, class, trait]`` on a scale on which items are as in the average class.

    A class's higher mean shows as a shift of all its items, and its wider spread as steeper ones, unless anchors fix
    the scale.
    """
    slopes = trait_slopes(design, values)
    easiness = np.broadcast_to(item_predictors(design, values)["easiness"], slopes.shape[:-1])
    shares = np.broadcast_to(naming.class_shares(design, values), slopes.shape[:2])
    mean_slopes, mean_easiness = (np.einsum("sk,sk...->s...", shares, its)[:, None] for its in (slopes, easiness))
    signs = np.sign(mean_slopes.mean(axis=0))
    steepness, mean_steepness = ((signs * its).sum(axis=2)[..., design.latent.scales] for its in (slopes, mean_slopes))
    origin = common_shift(design, mean_slopes, easiness - mean_easiness)[..., design.latent.scales]
    return (
        steepness / mean_steepness if design.sd_is_unit else np.ones(origin.shape),
        origin * (design.predictors["easiness"].known is None),
    )


def class_shares(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design, values = draws.design, draws.flat()
    shares = np.broadcast_to(naming.class_shares(design, values), (count(values), design.classes))
    classes = pd.RangeIndex(1, design.classes + 1, name=naming.CLASS)
    return labelled(describe(shares, ci_prob, "share").set_axis(classes), ci_prob)


def entropy(probabilities: np.ndarray) -> float:
    """1 where every person's class is certain, 0 where all classes are equally likely for everyone."""
    n_classes = probabilities.shape[1]
    return float(1 - special.entr(probabilities).sum(axis=1).mean() / np.log(n_classes)) if n_classes > 1 else 1.0
