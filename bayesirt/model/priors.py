"""Priors: how they are spelled, their defaults, and which one governs a parameter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from types import MappingProxyType
from typing import Any

from bayesirt.errors import ModelError, listing
from bayesirt.families.base import Widths

# PyMC's names and parameters; None marks one that must be given.
_PARAMETERS: dict[str, dict[str, float | None]] = {
    "Normal": {"mu": 0.0, "sigma": 1.0},
    "StudentT": {"nu": None, "mu": 0.0, "sigma": 1.0},
    "Cauchy": {"alpha": 0.0, "beta": None},
    "Laplace": {"mu": 0.0, "b": None},
    "Logistic": {"mu": 0.0, "s": 1.0},
    "HalfNormal": {"sigma": 1.0},
    "HalfStudentT": {"nu": None, "sigma": 1.0},
    "HalfCauchy": {"beta": None},
    "Exponential": {"lam": None},
    "Gamma": {"alpha": None, "beta": None},
    "InverseGamma": {"alpha": None, "beta": None},
    "LogNormal": {"mu": 0.0, "sigma": 1.0},
    "LKJ": {"eta": None},
    "Constant": {"value": None},
}
_SUITED = {
    "coef": ("Normal", "StudentT", "Cauchy", "Laplace", "Logistic"),
    "sd": ("HalfNormal", "HalfStudentT", "HalfCauchy", "Exponential", "Gamma", "InverseGamma", "LogNormal", "Constant"),
    "cor": ("LKJ",),
    "effect": ("Normal",),
}


class Prior:
    """A prior distribution, named and parametrised as in PyMC.

    Parameters
    ----------
    distribution : str
        For coefficients: Normal, StudentT, Cauchy, Laplace or Logistic. For standard deviations:
        HalfNormal, HalfStudentT, HalfCauchy, Exponential, Gamma, InverseGamma or LogNormal, or Constant,
        whose `value` fixes it. For correlations: LKJ.
    **parameters : float

    Examples
    --------
    >>> Prior("Normal", mu=0, sigma=1)
    Normal(mu=0, sigma=1)
    """

    def __init__(self, distribution: str, **parameters: float) -> None:
        if not isinstance(distribution, str) or distribution not in _PARAMETERS:
            raise ModelError(f"Unknown prior {distribution!r}. Choose from {', '.join(_PARAMETERS)}.")
        given: dict[str, Any] = _PARAMETERS[distribution] | parameters
        if len(given) > len(_PARAMETERS[distribution]) or None in given.values():
            raise ModelError(f"A {distribution} prior takes {', '.join(_PARAMETERS[distribution])}.")
        for name, value in given.items():
            signed = name == "mu" or (distribution, name) == ("Cauchy", "alpha")
            if not (isinstance(value, Real) and math.isfinite(value) and (signed or float(value) > 0)):
                kind = "finite" if signed else "positive"
                raise ModelError(f"{name} of a {distribution} prior must be a {kind} number, not {value!r}.")
        self._key = distribution, tuple((name, float(value)) for name, value in given.items())

    @property
    def distribution(self) -> str:
        return self._key[0]

    @property
    def parameters(self) -> Mapping[str, float]:
        return MappingProxyType(dict(self._key[1]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.distribution}({', '.join(f'{name}={value:.4g}' for name, value in self._key[1])})"

    def standardised(self) -> tuple["Prior", float, float]:
        """A coefficient's prior as its form with location 0 and scale 1, the location and the scale."""
        *shape, (at, location), (width, scale) = self._key[1]
        return Prior(self.distribution, **dict(shape), **{at: 0, width: 1}), location, scale

    def scipy(self) -> Any:
        """The same distribution in SciPy. A HalfStudentT comes whole, for the caller to fold."""
        from scipy import stats

        p = self.parameters
        return {
            "Normal": lambda: stats.norm(p["mu"], p["sigma"]),
            "StudentT": lambda: stats.t(p["nu"], p["mu"], p["sigma"]),
            "Cauchy": lambda: stats.cauchy(p["alpha"], p["beta"]),
            "Laplace": lambda: stats.laplace(p["mu"], p["b"]),
            "Logistic": lambda: stats.logistic(p["mu"], p["s"]),
            "HalfNormal": lambda: stats.halfnorm(0, p["sigma"]),
            "HalfStudentT": lambda: stats.t(p["nu"], 0, p["sigma"]),
            "HalfCauchy": lambda: stats.halfcauchy(0, p["beta"]),
            "Exponential": lambda: stats.expon(0, 1 / p["lam"]),
            "Gamma": lambda: stats.gamma(p["alpha"], 0, 1 / p["beta"]),
            "InverseGamma": lambda: stats.invgamma(p["alpha"], 0, p["beta"]),
            "LogNormal": lambda: stats.lognorm(p["sigma"], 0, math.exp(p["mu"])),
        }[self.distribution]()

    def quantile(self, probability: Any) -> Any:
        """The inverse of the distribution function."""
        return self.scipy().ppf((1 + probability) / 2 if self.distribution == "HalfStudentT" else probability)

    def log_density(self, value: Any) -> Any:
        """The log density."""
        return self.scipy().logpdf(value) + math.log(2) * (self.distribution == "HalfStudentT")


@dataclass(frozen=True)
class Defaults:
    """The priors of whatever the user gives none for. A saved fit brings its own.

    Families state the defaults of their parameters and series. An entry here takes the place of that.
    """

    formulas: Mapping[str, Widths]
    correlation: Prior
    fixed_person: Prior
    class_mean: Prior
    later_sd: Prior | None = None  # of the persons on a later occasion, if not as any other SD of theirs
    series: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # fields of each, by its description
    recorded: Mapping[str, Prior] = field(default_factory=dict)  # by `PriorBook.resolved`; they come first


DEFAULTS = Defaults(
    formulas={
        "ability": Widths(0.0, 3.0, 3.0, 1.5),
        "membership": Widths(0.0, 1.0, 2.5, 1.0),
        "spread": Widths(0.0, 0.5, 0.5, 0.5),
    },
    correlation=Prior("LKJ", eta=2),
    fixed_person=Prior("Normal", mu=0, sigma=3),
    class_mean=Prior("Normal", mu=0, sigma=1.5),
)


class PriorBook:
    """Hands out the user's priors, most specific key first, and notices those that match nothing."""

    def __init__(self, given: Mapping[str, Prior], defaults: Defaults) -> None:
        if wrong := [key for key, prior in given.items() if not isinstance(prior, Prior)]:
            raise ModelError(f"The prior for {listing(wrong)} must be like irt.Prior('Normal', mu=0, sigma=1).")
        self._recorded = defaults.recorded
        self.resolved: dict[str, Prior] = {}  # every prior handed out, under its most specific key
        self._given = given
        self._keys: dict[str, None] = {}

    def choose(self, name: str, kind: str, default: Prior, *labels: str) -> Prior:
        """The prior for one element of the variable `name`; `labels` go from specific to general."""
        keys = [*(f"{name}[{label}]" for label in labels), name, *([kind] if name.endswith(kind) else [])]
        self._keys.update(dict.fromkeys(reversed(keys)))
        key = next((key for key in keys if key in self._given), None)
        if key is not None and self._given[key].distribution not in _SUITED[kind]:
            scales = " A coefficient is on its formula's scale, such as the log of discrimination."
            raise ModelError(
                f"The prior for {key!r} cannot be {self._given[key].distribution}: "
                f"choose from {', '.join(_SUITED[kind])}.{scales if kind == 'coef' else ''}"
            )
        self.resolved[keys[0]] = self._recorded.get(keys[0], default) if key is None else self._given[key]
        return self.resolved[keys[0]]

    def choose_sd(self, name: str, default: Prior, *labels: str) -> Prior | float:
        """The prior of a standard deviation, or the number that fixes it."""
        prior = self.choose(name, "sd", default, *labels)
        return prior.parameters["value"] if prior.distribution == "Constant" else prior

    @property
    def matched(self) -> dict[str, Prior]:
        """Those of the user's priors that name a parameter."""
        return {key: prior for key, prior in self._given.items() if key in self._keys}

    def close(self) -> None:
        if unknown := [key for key in self._given if key not in self._keys]:
            keys = sorted(self._keys, key=lambda key: key.count("["))
            raise ModelError(
                f"The prior for {listing(map(repr, unknown))} matches no parameter. "
                f"This model takes priors for {listing(keys, 40)}."
            )
