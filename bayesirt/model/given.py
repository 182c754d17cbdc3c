"""Item parameters that are given rather than estimated."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesirt.errors import ModelError, listing
from bayesirt.families.arrays import NUMPY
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

    @classmethod
    def of(cls, spec: Spec, items: Items) -> "Given":
        stated = {} if spec.anchors is None else anchored_quantities(spec.anchors, items)
        for name, fixed in spec.fixed.items():
            stated[name] = pd.Series(stated.get(name, np.nan), items.ids).fillna(fixed).to_numpy(float)
        for name, parameter in list(items.parameters.items())[1:]:
            natural = pd.Series(stated.get(name, np.nan), items.ids)[items.having(name)].dropna()
            if len(bad := natural.index[~parameter.allows(natural.to_numpy())]):
                raise ModelError(f"A given {name} must be {parameter.allowed}; see items {listing(bad)}.")
            if name in spec.fixed and len(bad := items.ids[stated[name] <= stated.get(parameter.above, -np.inf)]):
                raise ModelError(f"A fixed {name} must be above the {parameter.above}; see items {listing(bad)}.")

        implied = implied_predictors(items, stated)
        values = {name: pd.Series(implied.linear(name), items.ids) for name in items.predictors}
        for name, series in items.series.items():
            linear, is_anchored = values[name][items.having(name)], values["easiness"][items.having(name)].notna()
            if series.name == "gap" and len(bad := linear.index[is_anchored & ~np.isfinite(linear)]):
                raise ModelError(f"Graded anchors need easiness_1 > easiness_2 > ...; see items {listing(bad)}.")
            if series.is_common:
                # New items take the steps of the anchors with as many categories.
                values[name] = linear.fillna(linear.groupby(items.categories).transform("mean"))
        for name, parameter in items.parameters.items():
            values[name][~items.ids.isin(items.having(name))] = parameter.link.linear(NUMPY, parameter.absent)
        return cls({name: linear.dropna() for name, linear in values.items() if linear.notna().any()})

    @property
    def sets_zero(self) -> bool:
        """Whether some items are anchored, so that the persons' mean can be estimated."""
        return "easiness" in self.values

    @property
    def sets_unit(self) -> bool:
        """Whether some discriminations are known, so that the persons' SD can be estimated."""
        return "discrimination" in self.values
