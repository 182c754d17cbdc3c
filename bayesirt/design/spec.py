"""What the user asked for, apart from any data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from bayesirt.design.priors import DEFAULTS, Defaults, Prior


@dataclass(frozen=True, eq=False)
class Spec:
    """A model's description: a builder's name with its arguments."""

    builder: str
    formulas: Mapping[str, str]
    priors: Mapping[str, Prior] = field(default_factory=dict)
    guessing: float | pd.Series | None = None  # where it is fixed
    anchors: pd.DataFrame | None = None  # from `anchor_table`
    classes: int = 1
    shared: tuple[str, ...] = ()
    defaults: Defaults = DEFAULTS

    @property
    def family(self) -> str:
        """The name of the module that gives the category probabilities."""
        ordinal = {"graded": "graded", "partial_credit": "partial_credit", "rating_scale": "partial_credit"}
        return ordinal.get(self.builder, "binary")
