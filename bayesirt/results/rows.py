"""The rows that a prediction is asked for, completed with all that the model reads."""

from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import names
from bayesirt.data.like_fitted import conformed
from bayesirt.data.responses import Responses
from bayesirt.data.stacking import as_frame, id_column
from bayesirt.errors import DataError, ModelError, listing, warn
from bayesirt.formula.encoding import positions
from bayesirt.formula.terms import Predictor
from bayesirt.model.design import Design
from bayesirt.results.persons import ability_names

_ABILITY = "ability"
# Its column among the completed rows, under a name that no covariate has. An item's further traits add their number.
STATED_ABILITY = "\0ability"


def completed(design: Design, rows: Any) -> tuple[Design, pd.DataFrame]:
    """The model for some rows, and its columns at them. Where they state their ability, it has no terms for that."""
    given = rows.to_frame() if isinstance(rows, Responses) else as_frame(rows, optional=[_ABILITY])
    given = _with_ids(design.data, conformed(design.data, design.uses, given))
    ability = None if isinstance(rows, Responses) else _stated_ability(design, given)
    if ability is None:
        return design, _looked_up(design, given)
    design = _without_ability(design)
    return design, _looked_up(design, given).assign(
        **{STATED_ABILITY + str(layer or ""): its for layer, its in enumerate(ability.T)}
    )


def _with_ids(data: Responses, frame: pd.DataFrame) -> pd.DataFrame:
    """The rows with whatever ids they have in the columns `person` and `item`, spelled as in the fit."""
    frame = frame.rename(columns={name: role for name, role in data.id_names.items() if role not in frame})
    users_names = {role: name for name, role in data.id_names.items()}
    parts = data.layout.person_columns
    if len(parts) > 1 and "person" not in frame and set(parts) <= set(frame):
        frame = frame.assign(person=id_column(frame, parts))
    strangers = [name for name in frame if name not in data.levels and name != _ABILITY]
    for role, ids in (("person", data.persons), ("item", data.items)):
        spellings = [role, users_names.get(role, role)]
        if role not in frame and (level := next((name for name in spellings if name in frame.index.names), None)):
            frame = frame.assign(**{role: frame.index.get_level_values(level)})
        if role in frame:
            frame = frame.assign(**{role: names.respelled(ids.tolist(), frame[role])})
        else:
            names.refuse_near_columns(spellings, strangers, typos=True)
    return frame


def _stated_ability(design: Design, frame: pd.DataFrame) -> np.ndarray | None:
    """Each row's ability in each layer, if the rows state it: in `ability`, or in the columns of `Fit.persons`."""
    used, traits = design.uses.labels | design.uses.numbers, design.latent.traits
    if not (columns := sorted({_ABILITY, *ability_names(design)}.intersection(frame.columns) - used)):
        return None
    if design.classes > 1:
        raise ModelError("Each latent class has an ability scale of its own, so the rows cannot state one ability.")
    if not design.predictors["residual"].columns <= design.ability_columns:
        raise ModelError("With random slopes a person has more than one ability, so the rows cannot state it.")
    if any(name in design.data.levels for name in columns):
        warn(f"The rows' column {columns[0]!r} is taken as their ability, though the fitted data has one so named.")
    by_layer = frame.reindex(columns=[_ABILITY])
    if traits is not None and (_ABILITY not in frame or design.latent.loadings is not None):
        rows, by_trait = (
            _looked_up(_without_ability(design), frame),
            frame.reindex(columns=ability_names(design)).to_numpy(),
        )
        trait = np.column_stack([traits.codes(its) for its in in_layers(design, rows)])
        by_layer = pd.DataFrame(np.where(trait < 0, np.nan, np.take_along_axis(by_trait, trait, axis=1)))
    ability = by_layer.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if len(bad := frame.index[~np.isfinite(ability).all(axis=1)]):
        wanted = f" The columns for it are {listing(ability_names(design), 30)}." * (traits is not None)
        raise DataError(f"The ability of rows {listing(bad)} is blank or not a number.{wanted}")
    return ability


def in_layers(design: Design, rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Completed rows, once for each layer of the items' traits."""
    if design.latent.loadings is None:
        return [rows]
    (column,), items = design.latent.trait_columns, positions(design.data.items, rows["item"])
    return [rows.assign(**{column: layer.data.item_table[column].array[items]}) for layer in design.layers]


def _without_ability(design: Design) -> Design:
    """The model without the terms that make up the ability of `Fit.persons`."""
    rest = design.predictors["ability"].only(lambda needs: not needs <= design.ability_columns)
    return design.with_predictors(ability=rest, residual=Predictor(), spread=Predictor())


def _looked_up(design: Design, frame: pd.DataFrame) -> pd.DataFrame:
    """The columns that the model reads. Those left out are looked up for known persons and items."""
    data, covariates, columns = design.data, design.covariates.union(design.latent.trait_columns), {}
    for name in sorted(covariates.union(["person", "item"], *(term.columns for term in design.terms))):
        role = data.levels[name]
        if name in frame:
            columns[name] = frame[name].array
        elif role in frame and role != "response":
            at = positions(data.persons if role == "person" else data.items, frame[role])
            columns[name] = data.table(role)[name].reindex(at).array
        else:
            columns[name] = np.full(len(frame), np.nan)
    found = pd.DataFrame(columns, frame.index)
    if absent := [name for name in sorted(covariates) if name not in frame and found[name].hasnans]:
        raise DataError(f"The rows need the columns {listing(map(repr, absent))}, which the model uses as covariates.")
    _refuse_undescribed_items(design, found)
    # So that rows which differ only in who or what is unknown are computed once.
    for role, ids in (("person", data.persons), ("item", data.items)):
        if role not in covariates:
            found[role] = found[role].astype(object).where(positions(ids, found[role]) >= 0)
    return found


def _refuse_undescribed_items(design: Design, rows: pd.DataFrame) -> None:
    """Refuse unseen items where the model has no population that they could come from."""
    if (positions(design.data.items, rows["item"]) >= 0).all():
        return
    needed = "so the rows need a column `item` of fitted items."
    if design.latent.loadings is not None:
        raise DataError(f"An unseen item could be on any of this test's traits, {needed}")
    if len(design.items.families) > 1:
        raise DataError(f"An unseen item could be of any of this test's families, {needed}")
    if design.items.families[0].categories == "options":
        raise DataError(f"The options of an unseen item are not known, {needed}")
    for name in design.items.parameters:
        if design.predictors[name] and not design.predictors[name].terms:
            raise DataError(f"The {name} of each item was given, {needed}")
