"""The model builders."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pandas as pd

from bayesirt.api.arguments import changed, require_mixable
from bayesirt.api.fit import Fit
from bayesirt.api.model import Model
from bayesirt.data.responses import Responses
from bayesirt.errors import ModelError
from bayesirt.model.build import build_design
from bayesirt.model.checking import checked_design, warn_of_weaknesses
from bayesirt.model.priors import Prior
from bayesirt.model.spec import ITEMS, PERSONS, Spec

type Priors = Mapping[str, Prior] | None
type Traits = Mapping[Hashable, Iterable[Hashable]] | str | None
type Anchors = Fit | pd.DataFrame | None


def _anchoring(anchors: Anchors, exact_anchors: bool, keep_drifted: bool) -> dict[str, Any]:
    return {"anchors": anchors, "exact_anchors": exact_anchors, "keep_drifted": keep_drifted}


def _measuring(traits: Traits, correlated: bool, signed: bool = False) -> dict[str, Any]:
    return {"traits": traits, "correlated": correlated, "signed": signed}


def _model(family: str, data: Responses, **arguments: Any) -> Model:
    design = checked_design(changed(Spec(family, {}), data, arguments), data)
    warn_of_weaknesses(design)
    return Model(design)


def rasch(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    *,
    traits: Traits = None,
    correlated: bool = True,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
) -> Model:
    """The Rasch model, ``P(y = 1) = logistic(ability + easiness)``.

    Parameters
    ----------
    data : Responses
    ability, easiness : str
        Formulas in lme4's notation. Easiness holds the intercept.
    traits : dict or str, optional
        Each trait's items, as in ``{"A": [...], "B": [...]}``, where an item may be on several; or the name of an item
        column. Whatever describes persons in `ability` and `spread` then gets a value on each trait.
    correlated : bool
        False makes those traits independent. With one trait that has all the items, that is the bifactor model.
    spread : str, optional
        Person covariates for the log of the persons' SD, such as ``"gender"``.
    priors : dict of str to Prior, optional
        Replacements for the defaults, under the names in `Model.priors`.
    anchors : Fit or pandas.DataFrame, optional
        An earlier fit, or known item parameters such as its ``items()``. Those items keep their values, within
        their error, and their categories. The persons' mean and SD are estimated on their scale.
    exact_anchors : bool
        True ignores the anchors' error. A table without SDs has none.
    keep_drifted : bool
        True holds all the anchors. By default a fit frees those that have drifted against the others.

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
    return _model(
        "rasch",
        data,
        ability=ability,
        easiness=easiness,
        spread=spread,
        priors=priors,
        **_measuring(traits, correlated),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def two_pl(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    *,
    traits: Traits = None,
    correlated: bool = True,
    signed: bool = False,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
) -> Model:
    """The 2PL, ``P(y = 1) = logistic(discrimination * ability + easiness)``.

    Parameters
    ----------
    data, ability, easiness, traits, correlated, spread, priors, anchors, exact_anchors, keep_drifted
        As in `rasch`.
    discrimination : str, optional
        A formula for its logarithm, by default ``"1 + (1|item)"``. The persons' residual SD is 1 unless anchors set
        the scale. An item has a slope on each of its traits, and its discrimination is the length of their vector.
    signed : bool
        True lets slopes be negative, and each trait then points the way of most of its items. The formula is then for
        the discrimination itself, and by default ``"0 + (1|item)"``.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model(
        "two_pl",
        data,
        **formulas,
        priors=priors,
        **_measuring(traits, correlated, signed),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def three_pl(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    guessing: str | float | pd.Series = ITEMS,
    *,
    traits: Traits = None,
    correlated: bool = True,
    signed: bool = False,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
) -> Model:
    """The 3PL, ``P(y = 1) = guessing + (1 - guessing) * logistic(discrimination * ability + easiness)``.

    Parameters
    ----------
    data, ability, easiness, discrimination, traits, correlated, signed, spread, priors
        As in `two_pl`.
    anchors, exact_anchors, keep_drifted
        As in `rasch`.
    guessing : str, float or pandas.Series
        A formula for its logit, or a probability that fixes it, or one for each item. Items whose
        entry is NaN are estimated.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model(
        "three_pl",
        data,
        **formulas,
        guessing=guessing,
        priors=priors,
        **_measuring(traits, correlated, signed),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def four_pl(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    guessing: str | float | pd.Series = ITEMS,
    ceiling: str | float | pd.Series = ITEMS,
    *,
    traits: Traits = None,
    correlated: bool = True,
    signed: bool = False,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
) -> Model:
    """The 4PL, ``P(y = 1) = guessing + (ceiling - guessing) * logistic(discrimination * ability + easiness)``.

    Parameters
    ----------
    data, ability, easiness, discrimination, guessing, traits, correlated, signed, spread, priors
        As in `three_pl`.
    anchors, exact_anchors, keep_drifted
        As in `rasch`.
    ceiling : str, float or pandas.Series
        The upper asymptote, given as `guessing` is.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model(
        "four_pl",
        data,
        **formulas,
        guessing=guessing,
        ceiling=ceiling,
        priors=priors,
        **_measuring(traits, correlated, signed),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def graded(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    *,
    traits: Traits = None,
    correlated: bool = True,
    signed: bool = False,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
) -> Model:
    """Samejima's graded response model, ``P(y >= k) = logistic(discrimination * ability + easiness_k)``.

    Parameters
    ----------
    data, ability, discrimination, traits, correlated, signed, spread, priors, anchors, exact_anchors, keep_drifted
        As in `two_pl`.
    easiness : str
        A formula for the mean of an item's steps. The gaps between the steps are free for each item.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model(
        "graded",
        data,
        **formulas,
        priors=priors,
        **_measuring(traits, correlated, signed),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def partial_credit(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    *,
    traits: Traits = None,
    correlated: bool = True,
    signed: bool = False,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
) -> Model:
    """Masters' partial credit model: the log odds of k against k - 1 are ``ability + easiness_k``.

    Parameters
    ----------
    data, ability, easiness, traits, correlated, signed, spread, priors, anchors, exact_anchors, keep_drifted
        As in `graded`.
    discrimination : str, optional
        A formula for its logarithm, such as ``"1 + (1|item)"``, gives the generalised model.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model(
        "partial_credit",
        data,
        **formulas,
        priors=priors,
        **_measuring(traits, correlated, signed),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def rating_scale(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    *,
    traits: Traits = None,
    correlated: bool = True,
    signed: bool = False,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
) -> Model:
    """The rating scale model: partial credit, with one set of steps for all items with as many categories.

    Parameters
    ----------
    data, ability, easiness, discrimination, traits, correlated, signed, spread, priors
        As in `partial_credit`.
    anchors, exact_anchors, keep_drifted
        As in `rasch`.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model(
        "rating_scale",
        data,
        **formulas,
        priors=priors,
        **_measuring(traits, correlated, signed),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def nominal(
    data: Responses,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    discrimination: str | None = None,
    *,
    traits: Traits = None,
    correlated: bool = True,
    signed: bool = False,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
) -> Model:
    """Bock's nominal model: each of an item's options has a slope and an intercept, and they have no order.

    Data read with ``key=`` is modelled by the option chosen, and the key is the reference. Otherwise the
    last category is. Ability points towards the references.

    Parameters
    ----------
    data, ability, traits, correlated, signed, spread, priors, anchors, exact_anchors, keep_drifted
        As in `two_pl`.
    easiness, discrimination : str, optional
        Formulas for the log odds of the reference against the average other option, which are
        ``discrimination * ability + easiness``. Discrimination may be negative, so it has no logarithm.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "discrimination": discrimination, "spread": spread}
    return _model(
        "nominal",
        data,
        **formulas,
        priors=priors,
        **_measuring(traits, correlated, signed),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def mixed_format(
    data: Responses,
    families: str | Mapping[Hashable, Any] | pd.Series,
    ability: str = PERSONS,
    easiness: str = ITEMS,
    *,
    traits: Traits = None,
    correlated: bool = True,
    signed: bool = False,
    spread: str | None = None,
    priors: Priors = None,
    anchors: Anchors = None,
    exact_anchors: bool = False,
    keep_drifted: bool = False,
    **parameters: str | float | pd.Series,
) -> Model:
    """A test whose items follow different families, on one scale of ability.

    Parameters
    ----------
    data, ability, easiness, traits, correlated, signed, spread, priors, anchors, exact_anchors, keep_drifted
        As in `two_pl`.
    families : dict or str
        Each item's family; or the name of an item column that holds it; or a dict by the values of an
        item column, such as ``{"MC": "three_pl", "CR": "graded"}``. A family is named as its builder,
        or ``"generalised_partial_credit"``.
    **parameters
        `discrimination`, `guessing` and so on, as in the families' builders. One formula serves all the
        items that have the parameter.

    Returns
    -------
    Model
    """
    formulas = {"ability": ability, "easiness": easiness, "spread": spread, **parameters}
    return _model(
        "",
        data,
        families=families,
        **formulas,
        priors=priors,
        **_measuring(traits, correlated, signed),
        **_anchoring(anchors, exact_anchors, keep_drifted),
    )


def mixture(
    base: Model, classes: int = 2, membership: str = "1", *, shared: Iterable[str] = (), priors: Priors = None
) -> Model:
    """A mixture of latent classes, each following `base` with item parameters of its own.

    Parameters
    ----------
    base : Model
        Any model whose persons can be integrated out.
    classes : int
        How many. With 1, `base` comes back as it is.
    membership : str
        A formula of collateral variables for the classes' logits. Its coefficients sum to zero over classes.
    shared : list of str
        Which item parameters, such as ``"discrimination"``, are the same in all classes.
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
    arguments = {"classes": classes, "shared": shared, "priors": priors}
    if changed(base.design.spec, base.data, arguments).classes == 1:
        return base
    spec = changed(base.design.spec, base.data, arguments | {"membership": membership})
    require_mixable(base.design, spec.shared)
    return base._on(build_design(spec, base.data))
