"""A builder's arguments, checked and put into a `Spec`. `Model.update` takes the same ones."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.api.fit import Fit
from bayesirt.data import names
from bayesirt.data.codes import listed
from bayesirt.data.labels import code_ids
from bayesirt.data.responses import Responses
from bayesirt.errors import ConvergenceWarning, DataError, ModelError, listing, warn
from bayesirt.families import FAMILIES
from bayesirt.families.base import DISCRIMINATION, EASINESS, Parameter
from bayesirt.marginal.rules import obstacle_to_integration
from bayesirt.model.anchor_table import anchor_table
from bayesirt.model.design import Design
from bayesirt.model.formula_terms import MAX_CORRELATED
from bayesirt.model.items import parameters_of
from bayesirt.model.spec import ITEMS, PERSONS, SIGNED_ITEMS, Spec

MAX_CLASSES = 20
ITEM_PARAMETERS = parameters_of(FAMILIES.values())
FORMULAS = ("ability", *ITEM_PARAMETERS, "spread", "membership")
_FLAGS = ("correlated", "signed", "exact_anchors", "keep_drifted")
_OTHERS = ("families", "traits", "priors", "anchors", *_FLAGS, "classes", "shared")


def require_responses(data: Any) -> None:
    if not isinstance(data, Responses):
        raise DataError("A model needs Responses: use irt.Responses.from_long, from_wide or read_responses.")


def changed(spec: Spec, data: Responses, arguments: Mapping[str, Any]) -> Spec:
    """The spec with some arguments changed, and with its items matched to those of `data`."""
    require_responses(data)
    if unknown := [name for name in arguments if name not in (*FORMULAS, *_OTHERS)]:
        raise ModelError(f"A model has no {listing(unknown)}. It takes {listing([*FORMULAS, *_OTHERS], 20)}.")
    families = _families(arguments["families"], data) if "families" in arguments else spec.families
    if not isinstance(families, str):
        families = _by_item(pd.Series(families), data.items, "families").to_dict()
    anchors = arguments.get("anchors", spec.anchors)
    flags = {name: arguments.get(name, getattr(spec, name)) for name in _FLAGS}
    if wrong := [name for name, flag in flags.items() if not isinstance(flag, bool | np.bool_)]:
        raise ModelError(f"{listing(wrong)} must be True or False.")
    traits = _traits(arguments["traits"], data) if "traits" in arguments else _kept_traits(spec, data)
    if traits is None and not arguments.get("correlated", True):
        raise ModelError("correlated=False is about the traits of traits=. In a formula, write || for it.")
    given = {name: value for name, value in arguments.items() if name in FORMULAS}
    if flags["signed"] != spec.signed and spec.formulas.get(DISCRIMINATION.name) == _default_slopes(spec.signed):
        given.setdefault(DISCRIMINATION.name, _default_slopes(bool(flags["signed"])))
    spec = replace(
        spec.as_stated(),
        traits=traits,
        correlated=bool(flags["correlated"]) or traits is None,
        signed=bool(flags["signed"]),
        exact_anchors=bool(flags["exact_anchors"]),
        keep_drifted=bool(flags["keep_drifted"]),
        families=families,
        priors=_priors(spec, arguments.get("priors")),
        anchors=None if anchors is None else anchor_table(_as_table(anchors), data.items),
        classes=_classes(arguments.get("classes", spec.classes)),
        shared=tuple(listed(arguments.get("shared", spec.shared))),
    )
    return _with_formulas(spec, data, given)


def _default_slopes(is_signed: bool) -> str:
    return SIGNED_ITEMS if is_signed else ITEMS


def _traits(given: Any, data: Responses) -> dict[Hashable, tuple[Hashable, ...]] | None:
    """Each trait's items, spelled as in the data."""
    if given is None:
        return None
    if isinstance(given, str):
        column = _item_column(given, data.item_table, "traits")
        given = {name: data.items[column == name] for name in code_ids(data.item_table[given], "trait")[1]}
    if not isinstance(given, Mapping):
        raise ModelError(
            f"traits= takes a dict such as {{'A': [items], ...}}, or the name of an item column, not {given!r}."
        )
    known = data.items.tolist()
    found = {name: names.require(known, listed(members), "items, in traits=,") for name, members in given.items()}
    for name, at in found.items():
        if len(twice := data.items[np.bincount(at, minlength=len(known)) > 1]):
            raise ModelError(f"The trait {name} lists the items {listing(twice)} twice.")
    return _whole({name: tuple(known[position] for position in at) for name, at in found.items()}, data)


def _kept_traits(spec: Spec, data: Responses) -> dict[Hashable, tuple[Hashable, ...]] | None:
    """Those of an earlier model, less any items that the data lacks."""
    if spec.traits is None:
        return None
    known = data.items.tolist()
    found = {name: names.find(known, list(members)) for name, members in spec.traits.items()}
    return _whole({name: tuple(known[position] for position in at[at >= 0]) for name, at in found.items()}, data)


def _whole(traits: dict[Hashable, tuple[Hashable, ...]], data: Responses) -> dict[Hashable, tuple[Hashable, ...]]:
    if not 2 <= len(traits) <= MAX_CORRELATED:
        raise ModelError(f"traits= needs from 2 to {MAX_CORRELATED} traits, not {len(traits)}.")
    if not any(all(isinstance(name, kind) for name in traits) for kind in (str, Integral)):
        raise ModelError(f"The traits' names must be all text or all whole numbers, not {listing(map(repr, traits))}.")
    if empty := [name for name, members in traits.items() if not members]:
        raise ModelError(f"The traits {listing(empty)} have no items.")
    if len(loose := data.items[~data.items.isin([item for members in traits.values() for item in members])]):
        raise ModelError(
            f"The items {listing(loose, 10)} are on no trait. List them in traits=, or .drop(items=...) them."
        )
    return traits


def _as_table(anchors: Any) -> Any:
    if not isinstance(anchors, Fit):
        return anchors
    if anchors.draws.design.classes > 1:
        raise ModelError(
            "A mixture has items for each class. For one class's, give items().xs(1, level='latent_class')."
        )
    if not anchors.diagnose().ok:
        warn(f"The anchors' fit: {anchors.diagnose().verdict}", ConvergenceWarning)
    return anchors.items()


def _with_formulas(spec: Spec, data: Responses, given: Mapping[str, Any]) -> Spec:
    """A formula or a fixed value for each parameter that the model has."""
    stated = {"ability": PERSONS, **spec.formulas, **spec.fixed, **given}
    formulas = {"ability": stated["ability"]}
    # A family without discriminations gains them from a formula, where its builder takes one.
    may_gain = isinstance(spec.families, str) and FAMILIES[spec.families].categories != "binary"
    if may_gain and spec.signed and stated.get(DISCRIMINATION.name) is None:
        stated[DISCRIMINATION.name] = SIGNED_ITEMS
    if may_gain and stated.get(DISCRIMINATION.name) is not None:
        formulas[DISCRIMINATION.name] = stated[DISCRIMINATION.name]
    families = replace(spec, formulas=formulas).families_of(data.items)

    formulas, fixed = {"ability": stated["ability"]}, {}
    for name, parameter in parameters_of(dict.fromkeys(families)).items():
        value = stated.get(name, ITEMS)
        if name == DISCRIMINATION.name and stated.get(name) is None:
            value = _default_slopes(spec.signed)
        if isinstance(value, str) or name in (EASINESS.name, DISCRIMINATION.name):
            formulas[name] = value
            continue
        items = data.items[[any(other.name == name for other in family.parameters) for family in families]]
        fixed[name] = _fixed(parameter, value, items)
        if np.any(np.isnan(fixed[name])):
            formulas[name] = spec.formulas.get(name, ITEMS)
    if spec.signed and DISCRIMINATION.name not in formulas:
        raise ModelError("signed=True needs discriminations, and these items have none. Use two_pl, or reverse=.")
    if stated.get("spread") is not None:
        formulas["spread"] = stated["spread"]
    if spec.classes > 1:
        formulas["membership"] = stated.get("membership", "1")
    if lacking := [name for name, value in given.items() if value is not None and name not in formulas | fixed]:
        raise ModelError(f"This model has no {listing(lacking)}. It has {listing(formulas | fixed, 20)}.")
    return replace(spec, formulas=formulas, fixed=fixed, shared=spec.shared if spec.classes > 1 else ())


def _fixed(parameter: Parameter, value: Any, items: pd.Index) -> float | pd.Series:
    value = pd.Series(value) if isinstance(value, Mapping) else value
    if isinstance(value, pd.Series) and pd.api.types.is_numeric_dtype(value) and value.index.is_unique:
        return _by_item(value.astype(float), items, parameter.name, " Give NaN to estimate one.")
    if isinstance(value, Real) and parameter.allows(np.array(float(value))):
        return float(value)
    raise ModelError(
        f"{parameter.name}= takes a formula, a number that is {parameter.allowed}, or a Series of them by item."
    )


def _by_item(values: pd.Series, items: pd.Index, argument: str, advice: str = "") -> pd.Series:
    rows = names.match(values.index.tolist(), items.tolist(), f"items, against {argument}=,")
    if (rows < 0).any():
        raise ModelError(f"{argument}= has no value for items {listing(items[rows < 0])}.{advice}")
    return values.iloc[rows].set_axis(items)


def _families(given: Any, data: Responses) -> dict[Hashable, str]:
    """Each item's family: by item, from an item column, or by the values of one."""
    table = data.item_table
    if isinstance(given, str):
        found = _item_column(given, table)
    elif not isinstance(given, Mapping | pd.Series) or not len(given):
        raise ModelError(f"families= takes a dict by item, or the name of an item column, not {given!r}.")
    elif len(given) == 1 and isinstance(by_value := next(iter(dict(given).values())), Mapping):
        column = _item_column(next(iter(dict(given))), table)
        found = _by_item(pd.Series(by_value), pd.Index(column), "families").set_axis(table.index)
    else:
        found = _by_item_or_value(pd.Series(given), data)
    if unknown := sorted({repr(name) for name in found if not isinstance(name, str) or name not in FAMILIES}):
        raise ModelError(
            f"There is no family {listing(unknown)}. Choose from {listing(FAMILIES, 20)}. To translate a column's "
            "values, give a dict such as {'MC': 'three_pl', 'CR': 'graded'}."
        )
    return dict(zip(data.items.tolist(), found, strict=True))


def _item_column(name: str, table: pd.DataFrame, argument: str = "families") -> pd.Series:
    if name not in table:
        raise ModelError(f"{argument}= names the item column {name!r}; the items have {listing(table) or 'none'}.")
    return table[name].astype(object)


def _by_item_or_value(given: pd.Series, data: Responses) -> pd.Series:
    columns = {"item": data.items, **{name: data.item_table[name] for name in data.item_table}}
    rows = {name: names.find(given.index.tolist(), column.tolist()) for name, column in columns.items()}
    covered = {name: given.iloc[at].set_axis(data.items) for name, at in rows.items() if (at >= 0).all()}
    if not covered:
        nearest = max(rows, key=lambda name: (rows[name] >= 0).mean())
        lacking = pd.unique(np.asarray(columns[nearest], dtype=object)[rows[nearest] < 0])
        raise ModelError(
            f"families= has no family for the {nearest} {listing(lacking)}. Its keys must be all the items, or all "
            f"the values of one item column (the items have {listing(data.item_table) or 'none'})."
        )
    first, *others = covered.values()
    if not all(first.equals(other) for other in others):
        raise ModelError(
            f"The keys of families= could be values of {' or of '.join(covered)}. Say which, as in "
            f"families={{{list(covered)[-1]!r}: {{...}}}}."
        )
    return first


def _priors(spec: Spec, priors: Any) -> dict[str, Any]:
    if not (priors is None or isinstance(priors, Mapping)):
        raise ModelError(f"priors= maps names, as in Model.priors(), to irt.Prior objects. Got {priors!r}.")
    merged = {**spec.priors, **(priors or {})}
    return {key: prior for key, prior in merged.items() if prior is not None or key not in spec.priors}


def _classes(classes: Any) -> int:
    if not (isinstance(classes, Integral) and 1 <= int(classes) <= MAX_CLASSES):
        raise ModelError(f"classes must be a whole number from 1 to {MAX_CLASSES}, not {classes!r}.")
    return int(classes)


def require_mixable(design: Design, shared: tuple[str, ...]) -> None:
    estimated = [name for name in design.items.parameters if design.predictors[name]]
    if unknown := [name for name in shared if name not in estimated]:
        raise ModelError(f"shared= names {listing(map(repr, unknown))}; this model has {listing(estimated)}.")
    obstacle = "its persons are fixed" if design.latent.has_fixed_persons else obstacle_to_integration(design)
    if obstacle:
        raise ModelError(f"A mixture needs persons that can be integrated out, and here {obstacle}.")
