"""The model builders."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import pandas as pd

from bayesirt.api.model import Model
from bayesirt.data.codes import listed
from bayesirt.data.responses import Responses
from bayesirt.design.anchor_table import anchor_table, guessing_by_item
from bayesirt.design.build import build_design, checked_design, warn_of_weaknesses
from bayesirt.design.priors import Prior
from bayesirt.design.spec import Spec
from bayesirt.errors import DataError, ModelError, listing
from bayesirt.kernels.likelihood import obstacle_to_integration

PERSONS = "(1|person)"
ITEMS = "1 + (1|item)"
MAX_CLASSES = 20

type Priors = Mapping[str, Prior] | None


def _model(
    builder: str,
    data: Responses,
    priors: Priors,
    anchors: Any,
    fixed_guessing: Any = None,
    **formulas: str | None,
) -> Model:
    if not isinstance(data, Responses):
        raise DataError("A model needs Responses: use irt.Responses.from_long, from_wide or read_responses.")
    optional = (
        "spread",
        "guessing",
        *(("discrimination",) if builder in ("partial_credit", "rating_scale") else ()),
    )
    given: dict[str, Any] = {name: text for name, text in formulas.items() if text is not None or name not in optional}
    if anchors is not None:
        anchors = anchor_table(anchors, data.items, has_slopes="discrimination" in given)
    if isinstance(fixed_guessing, pd.Series):
        fixed_guessing = guessing_by_item(fixed_guessing, data.items)
    design = checked_design(Spec(builder, given, _checked_priors(priors), fixed_guessing, anchors), data)
    warn_of_weaknesses(design)
    return Model(design)


def _checked_priors(priors: Priors) -> dict[str, Prior]:
    if not (priors is None or isinstance(priors, Mapping)):
        raise ModelError(f"priors= maps names, as in Model.priors(), to irt.Prior objects. Got {priors!r}.")
    return dict(priors or {})


def rasch(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    *,
    spread: str | None = None,
    priors: Priors = None,
    anchors: pd.DataFrame | None = None,
) -> Model:
    """The Rasch model, ``P(y = 1) = logistic(ability + easiness)``.

    Parameters
    ----------
    data : Responses
    ability, easiness : str
        Formulas in lme4's notation. Easiness holds the intercept.
    spread : str, optional
        Person covariates for the log of the persons' SD, such as ``"gender"``.
    priors : dict of str to Prior, optional
        Replacements for the defaults, under the names in `Model.priors`.
    anchors : pandas.DataFrame, optional
        Known item parameters, such as an earlier fit's ``items()``. Those items are fixed and keep their
        categories, and the persons' mean and SD are estimated on their scale.

    Returns
    -------
    Model

    Raises
    ------
    DataError
        If a response is not 0 or 1, or a covariate in use is blank.
    ModelError
        If a formula cannot be read, or the model is not identified.
    """
    return _model("rasch", data, priors, anchors, ability=ability, easiness=easiness, spread=spread)


def two_pl(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str = ITEMS,
    *,
    spread: str | None = None,
    priors: Priors = None,
    anchors: pd.DataFrame | None = None,
) -> Model:
    """The 2PL, ``P(y = 1) = logistic(discrimination * ability + easiness)``.

    Parameters
    ----------
    data, ability, easiness, spread, priors, anchors
        As in `rasch`.
    discrimination : str
        A formula for its logarithm. The persons' residual SD is 1 unless anchors set the scale.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model("two_pl", data, priors, anchors, None, **formulas)


def three_pl(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str = ITEMS,
    guessing: str | float | pd.Series = ITEMS,
    *,
    spread: str | None = None,
    priors: Priors = None,
    anchors: pd.DataFrame | None = None,
) -> Model:
    """The 3PL, ``P(y = 1) = guessing + (1 - guessing) * logistic(discrimination * ability + easiness)``.

    Parameters
    ----------
    data, ability, easiness, discrimination, spread, priors, anchors
        As in `two_pl`.
    guessing : str, float or pandas.Series
        A formula for its logit, or a probability that fixes it, or one for each item. Items whose
        entry is NaN are estimated.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    if isinstance(guessing, str):
        return _model("three_pl", data, priors, anchors, None, **formulas, guessing=guessing)
    fixed: Any = pd.Series(guessing) if isinstance(guessing, Mapping | pd.Series) else guessing
    if isinstance(fixed, pd.Series) and pd.api.types.is_numeric_dtype(fixed) and fixed.index.is_unique:
        formulas["guessing"] = ITEMS if fixed.hasnans else None
        return _model("three_pl", data, priors, anchors, fixed.astype(float), **formulas)
    if not (isinstance(fixed, Real) and 0 <= float(fixed) < 1):
        raise ModelError("guessing= takes a formula, a probability below 1, or a Series of them by item.")
    return _model("three_pl", data, priors, anchors, float(fixed), **formulas)


def graded(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str = ITEMS,
    *,
    spread: str | None = None,
    priors: Priors = None,
    anchors: pd.DataFrame | None = None,
) -> Model:
    """Samejima's graded response model, ``P(y >= k) = logistic(discrimination * ability + easiness_k)``.

    Parameters
    ----------
    data, ability, discrimination, spread, priors, anchors
        As in `two_pl`.
    easiness : str
        A formula for the mean of an item's steps. The gaps between the steps are free for each item.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model("graded", data, priors, anchors, None, **formulas)


def partial_credit(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    *,
    spread: str | None = None,
    priors: Priors = None,
    anchors: pd.DataFrame | None = None,
) -> Model:
    """Masters' partial credit model: the log odds of k against k - 1 are ``ability + easiness_k``.

    Parameters
    ----------
    data, ability, easiness, spread, priors, anchors
        As in `graded`.
    discrimination : str, optional
        A formula for its logarithm, such as ``"1 + (1|item)"``, gives the generalised model.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model("partial_credit", data, priors, anchors, None, **formulas)


def rating_scale(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    *,
    spread: str | None = None,
    priors: Priors = None,
    anchors: pd.DataFrame | None = None,
) -> Model:
    """The rating scale model: partial credit, with one set of steps for all items with as many categories.

    Parameters
    ----------
    data, ability, easiness, discrimination, spread, priors, anchors
        As in `partial_credit`.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model("rating_scale", data, priors, anchors, None, **formulas)


def mixture(
    base: Model, classes: int = 2, membership: str = "1", *, shared: Iterable[str] = (), priors: Priors = None
) -> Model:
    """A mixture of latent classes, each following `base` with item parameters of its own.

    Parameters
    ----------
    base : Model
        Any model with one person effect.
    classes : int
        How many. With 1, `base` comes back as it is.
    membership : str
        A formula of collateral variables for the classes' logits. Its coefficients sum to zero over classes.
    shared : list of str
        Which of ``"easiness"``, ``"discrimination"`` and ``"guessing"`` are the same in all classes.
    priors : dict of str to Prior, optional
        Added to those of `base`. Every prior applies to all classes alike.

    Returns
    -------
    Model

    Raises
    ------
    ModelError
        If the persons of `base` cannot be integrated out.
    """
    if not isinstance(base, Model) or base.design.classes > 1:
        raise ModelError("mixture() wraps one plain model, such as irt.two_pl(data).")
    if not (isinstance(classes, Integral) and 1 <= classes <= MAX_CLASSES):
        raise ModelError(f"classes must be a whole number from 1 to {MAX_CLASSES}, not {classes!r}.")
    design, names = base.design, tuple(listed(shared))
    own = [name for name in ("easiness", "discrimination", "guessing") if design.predictors.get(name)]
    if unknown := [name for name in names if name not in own]:
        raise ModelError(f"shared= names {listing(map(repr, unknown))}; this model has {listing(own)}.")
    if classes == 1:
        return base
    obstacle = "its persons are fixed" if design.fixed_persons else obstacle_to_integration(design)
    if obstacle:
        raise ModelError(f"A mixture needs persons that can be integrated out, and here {obstacle}.")
    formulas = {**design.spec.formulas, "membership": membership}
    both = {**design.spec.priors, **_checked_priors(priors)}
    spec = replace(design.spec, formulas=formulas, priors=both, classes=int(classes), shared=names)
    return Model(build_design(spec, design.data))


BUILDERS = {builder.__name__: builder for builder in (rasch, two_pl, three_pl, graded, partial_credit, rating_scale)}
