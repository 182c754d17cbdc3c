"""Item parameters that are given rather than estimated."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bayesirt.errors import ModelError, listing
from bayesirt.families.arrays import NUMPY
from bayesirt.model.anchor_errors import SHARED_ERROR, Errors, centring, drift_errors, stated_errors
from bayesirt.model.anchor_table import anchored_quantities
from bayesirt.model.items import Items
from bayesirt.model.quantities import implied_predictors
from bayesirt.model.spec import Spec


@dataclass(frozen=True, eq=False)
class Given:
    """For each predictor, the linear values that its formula does not describe, by item.

    They come from anchors, from a parameter that the user fixed, or from an item's family lacking the parameter.
    """

    values: dict[str, pd.Series]
    errors: dict[str, Errors]  # of the anchors, by the name of their variable

    @classmethod
    def of(cls, spec: Spec, items: Items) -> "Given":
        stated = {} if spec.anchors is None else anchored_quantities(spec.anchors, items)
        errors = {} if spec.anchors is None or spec.exact_anchors else stated_errors(spec.anchors, items)
        for name, fixed in spec.fixed.items():
            stated[name] = pd.Series(stated.get(name, np.nan), items.ids).fillna(fixed).to_numpy(float)
        for name, parameter in list(items.parameters.items())[1:]:
            natural = pd.Series(stated.get(name, np.nan), items.ids)[items.having(name)].dropna()
            if len(bad := natural.index[~parameter.allows(natural.to_numpy())]):
                raise ModelError(f"A given {name} must be {parameter.allowed}; see items {listing(bad)}.")
            if name in spec.fixed and len(bad := items.ids[stated[name] <= stated.get(parameter.above, -np.inf)]):
                raise ModelError(f"A fixed {name} must be above the {parameter.above}; see items {listing(bad)}.")

        implied = implied_predictors(items, stated)
        shifts = centring(implied, errors.values())
        values = {name: pd.Series(implied.linear(name) + shifts[name], items.ids) for name in items.predictors}
        if spec.slope_ratios is not None:
            # An error in the origin moves each easiness by the item's true slope. If the loadings were those of the
            # given slopes, new responses that showed the true ones would seem to tell where the origin lies.
            ratios = spec.slope_ratios.reindex(items.ids, fill_value=1.0).to_numpy(float)
            errors[SHARED_ERROR] = errors[SHARED_ERROR].scaled("easiness", ratios)
        errors = drift_errors(errors, implied, items.ids.isin(spec.freed)) if spec.freed else errors
        for name, series in items.series.items():
            linear, is_anchored = values[name][items.having(name)], values["easiness"][items.having(name)].notna()
            if series.name == "gap" and len(bad := linear.index[is_anchored & ~np.isfinite(linear)]):
                raise ModelError(f"Graded anchors need easiness_1 > easiness_2 > ...; see items {listing(bad)}.")
            if series.is_common:
                # New items take the steps of the anchors with as many categories.
                values[name] = linear.fillna(linear.groupby(items.categories).transform("mean"))
                alike = items.categories.where(items.ids.isin(linear.index)).to_numpy()
                is_given = items.ids.isin(linear.dropna().index)
                errors = {variable: its.averaged(name, alike, is_given) for variable, its in errors.items()}
        for name, parameter in items.parameters.items():
            values[name][~items.ids.isin(items.having(name))] = parameter.link.linear(NUMPY, parameter.absent)
        return cls({name: linear.dropna() for name, linear in values.items() if linear.notna().any()}, errors)

    def loadings(self, predictor: str, items: Items) -> dict[str, sparse.csr_array]:
        """How a predictor's given values move with each variable of errors."""
        if predictor not in self.values:
            return {}
        rows = items.ids.get_indexer(self.values[predictor].index)
        return {name: its.loadings[predictor][rows] for name, its in self.errors.items() if its.loadings[predictor].nnz}

    @property
    def sets_zero(self) -> bool:
        """Whether some items are anchored, so that the persons' mean can be estimated."""
        return "easiness" in self.values

    @property
    def sets_unit(self) -> bool:
        """Whether some discriminations are known, so that the persons' SD can be estimated."""
        return "discrimination" in self.values
