"""Item parameters that are given rather than estimated, on the scales of their predictors."""

import numpy as np
import pandas as pd
from scipy.special import logit

from bayesirt.design.encoding import positions
from bayesirt.design.spec import Spec
from bayesirt.errors import ModelError, listing

# Its inverse logit is exactly 0, yet unlike -inf it leaves gradients finite.
_LOGIT_OF_ZERO = -750.0


def known_values(spec: Spec, categories: pd.Series) -> dict[str, pd.Series]:
    """For each predictor, the items whose value is fixed."""
    table = _matched(spec.anchors, categories.index)
    if spec.guessing is not None:
        table["guessing"] = table["guessing"].fillna(_fixed_guessing(spec.guessing, categories.index))
    slope, guessing = table["discrimination"], table["guessing"]
    if len(bad := slope.index[slope <= 0]):
        raise ModelError(f"Anchored discriminations must be positive; see items {listing(bad)}.")
    if len(bad := guessing.index[(guessing < 0) | (guessing >= 1)]):
        raise ModelError(f"Fixed guessing must be at least 0 and below 1; see items {listing(bad)}.")

    known = _locations(spec, table, categories)
    if "discrimination" in spec.formulas:
        known["discrimination"] = np.log(slope)
    elif (slope.dropna() != 1).any():
        raise ModelError("The anchors have discriminations other than 1, and this model has none to fix.")
    if spec.builder == "three_pl":
        known["guessing"] = logit(guessing).clip(lower=_LOGIT_OF_ZERO)
    elif (guessing.dropna() != 0).any():
        raise ModelError("The anchors have guessing parameters, and this model has none. Use three_pl().")
    if spec.anchors is not None and known["easiness"].isna().all():
        raise ModelError("anchors= needs a column easiness or difficulty; for ordinal items easiness_1, ...")
    return {name: values.dropna() for name, values in known.items() if values.notna().any()}


def _matched(anchors: pd.DataFrame | None, items: pd.Index) -> pd.DataFrame:
    """The anchors' numbers with one row for each item of the data, blank for those not anchored."""
    blank = pd.DataFrame(np.nan, items, ["easiness", "difficulty", "discrimination", "guessing"])
    if anchors is None:
        return blank
    if anchors.index.nlevels > 1 or anchors.index.has_duplicates:
        raise ModelError("anchors= needs one row for each item.")
    rows = positions(anchors.index, items.to_series())
    if (rows < 0).all():
        raise ModelError(
            f"No anchor ({listing(map(repr, anchors.index))}) is an item of the data "
            f"({listing(map(repr, items))}). The anchors' index or column `item` must hold the item ids."
        )
    numbers = anchors.filter(regex=r"^(easiness(_\d+)?|difficulty|discrimination|guessing)$")
    if not all(map(pd.api.types.is_numeric_dtype, numbers.dtypes)) or numbers.isin([np.inf, -np.inf]).any(axis=None):
        raise ModelError("The anchors' item parameters must be finite numbers.")
    given = numbers.astype(float).reset_index(drop=True).reindex(rows).set_axis(items)
    return given.join(blank.drop(columns=given.columns, errors="ignore"))


def _fixed_guessing(guessing: float | pd.Series, items: pd.Index) -> pd.Series:
    if not isinstance(guessing, pd.Series):
        return pd.Series(guessing, items, dtype=float)
    rows = positions(guessing.index, items.to_series())
    if (rows < 0).any():
        raise ModelError(f"guessing= has no value for items {listing(items[rows < 0])}. Give NaN to estimate one.")
    return guessing.astype(float).iloc[rows].set_axis(items)


def _locations(spec: Spec, table: pd.DataFrame, categories: pd.Series) -> dict[str, pd.Series]:
    """Easiness, and for ordinal items the gaps between steps."""
    slope = table["discrimination"] if "discrimination" in spec.formulas else 1.0
    single = table["easiness"].fillna(-table["difficulty"] * slope)
    steps = table.reindex(columns=[f"easiness_{k}" for k in range(1, max(categories.max(), table.shape[1]))])
    steps["easiness_1"] = steps["easiness_1"].fillna(single)
    given = steps.notna().sum(axis=1)
    if len(bad := steps.index[(given > 0) & (given != categories - 1)]):
        raise ModelError(
            f"The anchors of items {listing(bad)} do not have one easiness for each step between the "
            "categories of the data. Declare the items' full scale with scores=."
        )
    known = {"easiness": steps.mean(axis=1)}
    for k in range(1, categories.max() - 1):
        gap = steps[f"easiness_{k}"] - steps[f"easiness_{k + 1}"]
        if spec.family == "graded" and len(bad := gap.index[gap <= 0]):
            raise ModelError(f"Graded anchors need easiness_1 > easiness_2 > ...; see items {listing(bad)}.")
        known[f"gap_{k}"] = np.log(gap) if spec.family == "graded" else gap
    return known
