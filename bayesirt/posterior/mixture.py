"""How a mixture's classes differ."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from bayesirt.inference.classes import item_differences
from bayesirt.posterior.draws import describe, flattened, labelled
from bayesirt.posterior.posterior import Posterior


def class_differences(posterior: Posterior, ci_prob: float) -> pd.DataFrame:
    design, values, tables = posterior.design, flattened(posterior.values), []
    for first, second in combinations(range(design.classes), 2):
        for name, draws in item_differences(design, values, first, second).items():
            items = ["(all items)"] if name == "shift" else design.data.items
            labels = pd.DataFrame({"item": items, "parameter": name, "classes": f"{second + 1} - {first + 1}"})
            tables.append(labels.join(describe(draws, ci_prob)).assign(p_positive=(draws > 0).mean(axis=0)))
    columns = ["item", "parameter", "classes", "mean", "sd", "lower", "upper", "p_positive"]
    return labelled((pd.concat(tables) if tables else pd.DataFrame(columns=columns)).set_index("item"), ci_prob)


def entropy(probabilities: np.ndarray) -> float:
    """1 where every person's class is certain, 0 where all classes are equally likely for everyone."""
    n_classes = probabilities.shape[1]
    return float(1 - special.entr(probabilities).sum(axis=1).mean() / np.log(n_classes)) if n_classes > 1 else 1.0
