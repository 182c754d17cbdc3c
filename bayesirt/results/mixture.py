"""How a mixture's classes differ."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.predictors import discrimination_from, item_predictors
from bayesirt.model.values import Values, count
from bayesirt.results.draws import Draws
from bayesirt.results.summaries import describe, labelled
from bayesirt.sampling.classes import item_differences


def class_differences(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design, values, tables = draws.design, draws.flat(), []
    for first, second in combinations(range(design.classes), 2):
        for name, differences in item_differences(design, values, first, second).items():
            items = pd.Index(["(all items)"]) if name == "shift" else design.data.items
            described = [True] if name == "shift" else items.isin(design.items.having(name))
            labels = pd.DataFrame({"item": items, "parameter": name, "classes": f"{second + 1} - {first + 1}"})
            tables.append(
                labels.join(describe(differences, ci_prob)).assign(p_positive=(differences > 0).mean(axis=0))[described]
            )
    columns = ["item", "parameter", "classes", "mean", "sd", "lower", "upper", "p_positive"]
    return labelled((pd.concat(tables) if tables else pd.DataFrame(columns=columns)).set_index("item"), ci_prob)


def class_scales(design: Design, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The unit and the origin ``[sample, class]`` of each class, on a scale on which items are as in the average class.

    A class's higher mean shows as a shift of all its items, and its wider spread as steeper ones, unless anchors fix
    the scale.
    """
    shape, found = (count(values), design.classes, len(design.data.items)), item_predictors(design, values)
    shares = np.broadcast_to(naming.class_shares(design, values), shape[:2])
    slope, easiness = (
        np.broadcast_to(its, shape).mean(axis=-1)
        for its in (discrimination_from(design, found["discrimination"]), found["easiness"])
    )
    mean_slope, mean_easiness = ((shares * its).sum(axis=1, keepdims=True) for its in (slope, easiness))
    unit = slope / mean_slope if design.sd_is_unit else np.ones(shape[:2])
    is_anchored = design.predictors["easiness"].known is not None
    return unit, np.zeros(shape[:2]) if is_anchored else (easiness - mean_easiness) / mean_slope


def class_shares(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design, values = draws.design, draws.flat()
    shares = np.broadcast_to(naming.class_shares(design, values), (count(values), design.classes))
    classes = pd.RangeIndex(1, design.classes + 1, name=naming.CLASS)
    return labelled(describe(shares, ci_prob, "share").set_axis(classes), ci_prob)


def entropy(probabilities: np.ndarray) -> float:
    """1 where every person's class is certain, 0 where all classes are equally likely for everyone."""
    n_classes = probabilities.shape[1]
    return float(1 - special.entr(probabilities).sum(axis=1).mean() / np.log(n_classes)) if n_classes > 1 else 1.0
