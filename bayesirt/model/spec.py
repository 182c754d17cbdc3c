"""What the user asked for."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from bayesirt.families import FAMILIES
from bayesirt.families.base import DISCRIMINATION, Family
from bayesirt.model.priors import DEFAULTS, Defaults, Prior

PERSONS = "(1|person)"
ITEMS = "1 + (1|item)"
# About a common mean, one item that runs against the others would be drawn towards them.
SIGNED_ITEMS = "0 + (1|item)"


@dataclass(frozen=True, eq=False)
class Spec:
    """A model's description: a builder's arguments, with any items spelled as in the data."""

    families: str | Mapping[Hashable, str]  # one name for all items, or each item's
    formulas: Mapping[str, str]
    priors: Mapping[str, Prior] = field(default_factory=dict)
    fixed: Mapping[str, float | pd.Series] = field(default_factory=dict)  # item parameters; NaN is not fixed
    anchors: pd.DataFrame | None = None  # from `anchor_table`
    exact_anchors: bool = False  # their errors are then ignored
    keep_drifted: bool = False
    # What a fit found of the anchors: which had drifted, and each one's likely slope over its given one.
    freed: tuple[Hashable, ...] = ()
    slope_ratios: pd.Series | None = None
    traits: Mapping[Hashable, tuple[Hashable, ...]] | None = None  # each one's items
    correlated: bool = True  # of those traits
    signed: bool = False
    classes: int = 1
    shared: tuple[str, ...] = ()
    defaults: Defaults = DEFAULTS

    def as_stated(self) -> "Spec":
        """Without what a fit found of the anchors."""
        return replace(self, freed=(), slope_ratios=None)

    def families_of(self, items: pd.Index) -> list[Family]:
        """Each item's family."""
        if not isinstance(self.families, str):
            return [FAMILIES[self.families[item]] for item in items.tolist()]
        family = FAMILIES[self.families]
        if DISCRIMINATION.name in self.formulas and not family.parameters:
            family = replace(family, parameters=(DISCRIMINATION,))
        return [family] * len(items)
