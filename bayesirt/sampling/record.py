"""What a fit is asked for, and the record of how it was made."""

import platform
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import pandas as pd

from bayesirt.errors import ModelError, listing
from bayesirt.progress import usable_cores
from bayesirt.release import __version__
from bayesirt.sampling.samplers import SAMPLERS, Settings

DRAWS = 1000
TARGET_ACCEPTS = (0.8, 0.95, 0.99)
PATHS = ("integrated", "explicit", "textbook")


@dataclass(frozen=True)
class Request:
    """The arguments of `Model.fit`."""

    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    target_accept: float | None = None
    sampler: str = "nutpie"
    integrate: bool = True
    progressbar: bool = True
    seed: int | None = None
    path: str | None = None

    def __post_init__(self) -> None:
        for name, lowest in (("draws", 1), ("tune", 1), ("chains", 1), ("cores", 1), ("seed", 0)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= lowest):
                raise ModelError(f"{name} must be a whole number of at least {lowest}, not {value!r}.")
        accept: Any = self.target_accept
        if accept is not None and not (isinstance(accept, Real) and 0 < float(accept) < 1):
            raise ModelError(f"target_accept must lie between 0 and 1, not {accept!r}.")
        if self.path not in (None, *PATHS):
            raise ModelError(f"path must be one of {', '.join(PATHS)}, not {self.path!r}.")
        if not self.integrate and self.path not in (None, "textbook"):
            raise ModelError(f"integrate=False means the textbook path, so it cannot go with path={self.path!r}.")
        if self.sampler not in SAMPLERS:
            raise ModelError(f"sampler must be one of {', '.join(SAMPLERS)}, not {self.sampler!r}.")
        if self.sampler == "numpyro" and find_spec("numpyro") is None:
            raise ModelError("sampler='numpyro' needs the `numpyro` extra: pip install numpyro")

    @property
    def is_tuned(self) -> bool:
        return self.integrate and self.path != "textbook"

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that bear on the draws."""
        return {name: value for name, value in asdict(self).items() if name not in ("cores", "progressbar")}

    def first_settings(self) -> Settings:
        return Settings(
            draws=int(self.draws or DRAWS),
            tune=int(self.tune or (200 if self.is_tuned and self.sampler == "nutpie" else 1000)),
            chains=int(self.chains),
            cores=int(self.cores or min(self.chains, usable_cores())),
            target_accept=self.target_accept or TARGET_ACCEPTS[0],
            sampler=self.sampler,
            progressbar=self.progressbar,
        )


class Drift(NamedTuple):
    """What the check of the anchors found, before the fit."""

    table: pd.DataFrame  # a row for each anchor
    doubts: tuple[str, ...]

    @property
    def drifted(self) -> pd.Index:
        return self.table.index[self.table["has_drifted"]]


@dataclass(frozen=True, eq=False)
class Record:
    """How a fit was made. The settings are those of the run whose draws it has."""

    path: str
    reason: str
    seed: int
    sampler: str
    tune: int
    target_accept: float
    seconds: float  # of warm-up and sampling, over all runs
    finished: bool
    notes: tuple[str, ...]
    options: dict[str, Any]  # from `Request.options`
    versions: dict[str, str]
    # What the variables that a user added depend on, if there are any: on persons, or only on the other parameters.
    extension: Literal["persons", "parameters"] | None = None
    drift: Drift | None = None

    def request_with(self, options: dict[str, Any]) -> Request:
        """For a refit, which inherits this fit's arguments but for these."""
        if unknown := sorted(options.keys() - asdict(Request()).keys()):
            raise ModelError(f"There is no keyword {listing(unknown)}. A refit takes {listing(asdict(Request()), 20)}.")
        seed = self.seed if options.get("seed") is None else options["seed"]
        return replace(Request(**self.options | options), seed=seed)


def versions(sampler: str) -> dict[str, str]:
    """Those of everything that bears on the draws."""
    packages = ("pymc", "pytensor", "nutpie", "arviz", "numba", "numpy", *(("numpyro", "jax") * (sampler == "numpyro")))
    return {"bayesirt": __version__, **{name: version(name) for name in packages}, "Python": platform.python_version()}
