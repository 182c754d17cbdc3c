"""What a family is made of. It knows nothing of persons, of formulas or of how an integral is taken."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from bayesirt.families.arrays import NUMPY, Backend

_FINITE = pd.Interval(-np.inf, np.inf, "neither")
_STEP = 1e-4


@dataclass(frozen=True)
class Link:
    """How a parameter's natural value relates to its linear one, which is what its formula describes."""

    name: str  # as it stands before the parameter's name
    natural: Callable[[Backend, Any], Any]
    linear: Callable[[Backend, Any], Any]

    def steepness(self, linear: np.ndarray) -> np.ndarray:
        """The derivative of the natural value."""
        return (self.natural(NUMPY, linear + _STEP) - self.natural(NUMPY, linear - _STEP)) / (2 * _STEP)

    def __reduce__(self) -> str:
        """A link is pickled as its name in this module, so that `is` holds in another process too."""
        return (self.name or "identity").upper()


def _logit(xp: Backend, chance: Any) -> Any:
    # A chance of exactly 0 or 1 gets a finite logit, which unlike an infinite one leaves gradients finite.
    logit = xp.log(xp.clip(chance, 1e-300, 1)) - xp.log(xp.clip(1 - chance, 1e-300, 1))
    return xp.where(chance <= 0, -750.0, logit)  # whose exponential is exactly 0


IDENTITY = Link("", lambda xp, value: value, lambda xp, value: value)
LOG = Link("log", lambda xp, value: xp.exp(value), lambda xp, value: xp.log(value))
LOGIT = Link("logit", lambda xp, value: xp.exp(-xp.softplus(-value)), _logit)


class Widths(NamedTuple):
    """The default priors of one formula, on its linear scale."""

    level_mean: float  # of an intercept, or of a fully coded level
    level_sd: float
    contrast_sd: float
    effect_scale: float  # of the half-normal on a random effect's SD


@dataclass(frozen=True)
class Parameter:
    """An item parameter that has a formula."""

    name: str
    link: Link
    widths: Widths
    absent: float = 0.0  # the value that a family without the parameter has in effect
    span: pd.Interval = _FINITE  # of its natural values
    allowed: str = "finite"  # the same in words
    above: str = ""  # a parameter that it must exceed where both are fixed
    aliases: str = ""  # a pattern for what other programs call it

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.vectorize(self.span.__contains__, otypes=[bool])(values)


EASINESS = Parameter("easiness", IDENTITY, Widths(0.0, 3.0, 3.0, 1.5))
DISCRIMINATION = Parameter(
    "discrimination",
    LOG,
    Widths(0.0, 1.0, 1.0, 0.5),
    absent=1.0,
    span=pd.Interval(0, np.inf, "neither"),
    allowed="positive",
    aliases=r"a1?|alpha|slope|discrim\w*",
)
SIGNED_DISCRIMINATION = replace(
    DISCRIMINATION, link=IDENTITY, widths=Widths(1.0, 1.0, 1.0, 1.0), span=_FINITE, allowed="finite"
)
# For `signed=True`. Its priors are the same either side of 0, so they leave each sign to the responses.
EITHER_SIGN = replace(SIGNED_DISCRIMINATION, widths=Widths(0.0, 1.5, 1.0, 1.5))


@dataclass(frozen=True)
class Series:
    """Parameters without a formula, of which an item has one for each category beyond two."""

    name: str  # they are `name_1`, `name_2`, ...
    description: str
    prior_sd: float  # of a normal about `prior_mean`
    follows: str = EASINESS.name  # the parameter with which it is shared, or not, by latent classes
    is_common: bool = False  # to all items with as many categories
    max_total: float | None = None  # for logs: the most that an item's members add up to, at their prior medians

    def prior_mean(self, categories: int) -> float:
        return 0.0 if self.max_total is None else min(0.0, math.log(self.max_total / (categories - 2)))

    def members(self, categories: int) -> list[str]:
        return [f"{self.name}_{k}" for k in range(1, categories - 1)]


@dataclass(frozen=True)
class Item:
    """The parameters of items with one family and one number of categories. Each may be an array."""

    xp: Backend
    categories: int
    parameters: Mapping[str, Parameter]
    linear: Mapping[str, Any]  # of the `parameters`, and of the members of the family's series

    def natural(self, name: str) -> Any:
        return self.parameters[name].link.natural(self.xp, self.linear[name])

    @property
    def discrimination(self) -> Any:
        return self.natural(DISCRIMINATION.name) if DISCRIMINATION.name in self.parameters else 1.0

    @property
    def easiness(self) -> Any:
        return self.linear[EASINESS.name]

    def logit(self, ability: Any) -> Any:
        """What every family's curves are a function of."""
        scaled = self.discrimination * ability if DISCRIMINATION.name in self.parameters else ability
        return scaled + self.easiness

    def series(self, series: Series) -> list[Any]:
        return [self.linear[name] for name in series.members(self.categories)]

    def changed(self, linear: Mapping[str, Any]) -> "Item":
        return replace(self, linear={**self.linear, **linear})


@dataclass(frozen=True)
class Quantity:
    """Something that is reported of an item, and through which an item can be anchored or simulated."""

    name: str
    get: Callable[[Item], Any]
    set: Callable[[Item, Any], Item]
    axis: Literal["step", "option"] | None = None  # with one, the value is a list: one for each category but one
    ratio_of: str | None = None  # the quantity of which it is the `location`. A ratio is summarised by its median.


def plain_quantity(parameter: Parameter) -> Quantity:
    """A parameter on its natural scale."""
    name = parameter.name
    return Quantity(
        name,
        lambda item: item.natural(name),
        lambda item, value: item.changed({name: item.parameters[name].link.linear(item.xp, value)}),
    )


def location(name: str, easiness: Quantity) -> Quantity:
    """The ability at which an easiness makes the logit 0."""

    def each(function: Callable[[Any], Any], value: Any) -> Any:
        return function(value) if easiness.axis is None else list(map(function, value))

    return Quantity(
        name,
        lambda item: each(lambda value: -value / item.discrimination, easiness.get(item)),
        lambda item, where: easiness.set(item, each(lambda value: -value * item.discrimination, where)),
        easiness.axis,
        ratio_of=easiness.name,
    )


@dataclass(frozen=True)
class Family:
    """How the chance of each category follows from ability and an item's parameters."""

    name: str
    title: str
    equation: str  # with {logit} for ``discrimination * ability + easiness``
    parameters: tuple[Parameter, ...] = ()  # beyond easiness, which all have
    series: tuple[Series, ...] = ()

    # What the categories are. Ratings are ordered, and where nothing says otherwise all items have the same.
    categories: Literal["binary", "ordered", "ratings", "options"] = "binary"
    # Whether a weighted sum of the right answers says all about ability, which the kernels have a shortcut for.
    has_sufficient_score: ClassVar[bool] = False
    # Whether ability matters beyond the logit.
    reads_ability: ClassVar[bool] = False

    def log_probabilities(self, item: Item, ability: Any) -> list[Any]:
        """The log-probability of each category, from score 0 up."""
        raise NotImplementedError

    def sharpness(self, item: Item) -> Any:
        """A bound on how fast the slope of any of those can fall with ability. It sets the quadrature's spacing."""
        return 0.25 * item.discrimination * item.discrimination

    def rescaled(self, item: Item, slope: Any, intercept: Any) -> Item:
        """The same curves on the scale ``slope * ability + intercept``. Without discriminations the slope is 1."""
        if DISCRIMINATION.name in item.parameters:
            item = plain_quantity(DISCRIMINATION).set(item, item.discrimination / slope)
        return item.changed({EASINESS.name: item.logit(-intercept)})

    def locations(self) -> tuple[Quantity, ...]:
        """How easiness and the series are reported."""
        easiness = plain_quantity(EASINESS)
        return easiness, location("difficulty", easiness)

    def quantities(self) -> tuple[Quantity, ...]:
        """All that is reported, in an order in which each can be set given those before it."""
        return *map(plain_quantity, self.parameters), *self.locations()
