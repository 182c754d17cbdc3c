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
STATED_ABILITY = "\0ability"  # its column among the completed rows, under a name that no covariate has


def completed(design: Design, rows: Any) -> tuple[Design, pd.DataFrame]:
    """The model for some rows, and its columns at them. Where they state their ability, it has no terms for that."""
    given = rows.to_frame() if isinstance(rows, Responses) else as_frame(rows, optional=[_ABILITY])
    given = _with_ids(design.data, conformed(design.data, design.uses, given))
    ability = None if isinstance(rows, Responses) else _stated_ability(design, given)
    if ability is None:
        return design, _looked_up(design, given)
    design = _without_ability(design)
    return design, _looked_up(design, given).assign(**{STATED_ABILITY: ability.to_numpy()})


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


def _stated_ability(design: Design, frame: pd.DataFrame) -> pd.Series | None:
    """Each row's ability, if the rows state it: in `ability`, or in its trait's column of `Fit.persons`."""
    used, traits = design.uses.labels | design.uses.numbers, design.latent.traits
    if not (columns := sorted({_ABILITY, *ability_names(design)}.intersection(frame.columns) - used)):
        return None
    if design.classes > 1:
        raise ModelError("Each latent class has an ability scale of its own, so the rows cannot state one ability.")
    if not design.predictors["residual"].columns <= design.ability_columns:
        raise ModelError("With random slopes a person has more than one ability, so the rows cannot state it.")
    if any(name in design.data.levels for name in columns):
        warn(f"The rows' column {columns[0]!r} is taken as their ability, though the fitted data has one so named.")
    ability = frame.get(_ABILITY, pd.Series(np.nan, frame.index))
    if traits is not None and _ABILITY not in frame:
        trait = traits.codes(_looked_up(_without_ability(design), frame))
        by_trait = frame.reindex(columns=ability_names(design)).to_numpy()
        ability = pd.Series(np.where(trait < 0, np.nan, by_trait[np.arange(len(frame)), trait]), frame.index)
    ability = pd.to_numeric(ability, errors="coerce").astype(float)
    if len(bad := ability.index[~np.isfinite(ability)]):
        raise DataError(f"The ability of rows {listing(bad)} is blank or not a number.")
    return ability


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
    if len(design.items.families) > 1:
        raise DataError(f"An unseen item could be of any of this test's families, {needed}")
    if design.items.families[0].categories == "options":
        raise DataError(f"The options of an unseen item are not known, {needed}")
    for name in design.items.parameters:
        if design.predictors[name] and not design.predictors[name].terms:
            raise DataError(f"The {name} of each item was given, {needed}")
