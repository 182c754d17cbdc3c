"""Figures of a fit. Each function returns a matplotlib figure."""

from bayesirt.plot.curves import information, item_curves
from bayesirt.plot.estimates import caterpillar, class_profiles, dif, variances, wright_map
from bayesirt.plot.sampling import convergence

__all__ = [
    "caterpillar",
    "class_profiles",
    "convergence",
    "dif",
    "information",
    "item_curves",
    "variances",
    "wright_map",
]
