"""Item parameters that are given rather than estimated, on the scales of their predictors."""

import numpy as np
import pandas as pd
from scipy.special import logit

from bayesirt.design.spec import Spec
from bayesirt.errors import ModelError, listing

# Its inverse logit is exactly 0, yet unlike -inf it leaves gradients finite.
_LOGIT_OF_ZERO = -750.0


def known_values(spec: Spec, categories: pd.Series) -> dict[str, pd.Series]:
    """For each predictor, the items whose value is fixed."""
    anchors = pd.DataFrame(index=categories.index[:0]) if spec.anchors is None else spec.anchors
    anchors = anchors.reindex(categories.index)
    slope, guessing = (anchors.reindex(columns=[name])[name] for name in ("discrimination", "guessing"))
    if spec.guessing is not None:
        guessing = guessing.fillna(spec.guessing)
    if len(bad := slope.index[slope <= 0]):
        raise ModelError(f"Anchored discriminations must be positive; see items {listing(bad)}.")
    if len(bad := guessing.index[(guessing < 0) | (guessing >= 1)]):
        raise ModelError(f"Fixed guessing must be at least 0 and below 1; see items {listing(bad)}.")

    known = _locations(spec, anchors.filter(like="easiness_"), categories)
    if "discrimination" in spec.formulas:
        known["discrimination"] = np.log(slope)
    elif (slope.dropna() != 1).any():
        raise ModelError("The anchors have discriminations other than 1, and this model has none to fix.")
    if spec.builder == "three_pl":
        known["guessing"] = logit(guessing).clip(lower=_LOGIT_OF_ZERO)
    elif (guessing.dropna() != 0).any():
        raise ModelError("The anchors have guessing parameters, and this model has none. Use three_pl().")
    return {name: values.dropna() for name, values in known.items() if values.notna().any()}


def _locations(spec: Spec, steps: pd.DataFrame, categories: pd.Series) -> dict[str, pd.Series]:
    """Easiness, and for ordinal items the gaps between steps."""
    given = steps.notna().sum(axis=1)
    if len(bad := steps.index[(given > 0) & (given != categories - 1)]):
        raise ModelError(
            f"The anchors of items {listing(bad)} do not have one easiness for each step between the "
            "categories of the data."
        )
    steps = steps.reindex(columns=[f"easiness_{k}" for k in range(1, categories.max())])
    known = {"easiness": steps.mean(axis=1)}
    for k in range(1, categories.max() - 1):
        gap = steps[f"easiness_{k}"] - steps[f"easiness_{k + 1}"]
        if spec.family == "graded" and len(bad := gap.index[gap <= 0]):
            raise ModelError(f"Graded anchors need easiness_1 > easiness_2 > ...; see items {listing(bad)}.")
        known[f"gap_{k}"] = np.log(gap) if spec.family == "graded" else gap
    return known
