"""Bayesian item response theory on PyMC.

Names load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesirt.errors import ConvergenceWarning, DataError, DataWarning, ModelError
from bayesirt.home import give_pytensor_a_folder
from bayesirt.release import __version__ as __version__

if TYPE_CHECKING:
    from bayesirt import datasets, plot
    from bayesirt.api.builders import (
        four_pl,
        graded,
        mixed_format,
        mixture,
        nominal,
        partial_credit,
        rasch,
        rating_scale,
        three_pl,
        two_pl,
    )
    from bayesirt.api.fit import Fit
    from bayesirt.api.fits import compare, link, load
    from bayesirt.api.model import Model
    from bayesirt.data.files import read_responses
    from bayesirt.data.responses import Responses
    from bayesirt.model.priors import Prior
    from bayesirt.studies.study import Study

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Fit",
    "Model",
    "ModelError",
    "Prior",
    "Responses",
    "Study",
    "compare",
    "datasets",
    "four_pl",
    "graded",
    "link",
    "load",
    "mixed_format",
    "mixture",
    "nominal",
    "partial_credit",
    "plot",
    "rasch",
    "rating_scale",
    "read_responses",
    "three_pl",
    "two_pl",
]

_HOMES = {
    "Fit": "api.fit",
    "Model": "api.model",
    "Prior": "model.priors",
    "Responses": "data.responses",
    "Study": "studies.study",
    "compare": "api.fits",
    "link": "api.fits",
    "load": "api.fits",
    "read_responses": "data.files",
}

give_pytensor_a_folder()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'bayesirt' has no attribute {name!r}")
    if name in ("datasets", "plot"):
        return import_module(f"bayesirt.{name}")
    return getattr(import_module(f"bayesirt.{_HOMES.get(name, 'api.builders')}"), name)


def __dir__() -> list[str]:
    return __all__
