"""How each person's ability changed between two occasions."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesirt.data import names
from bayesirt.data.labels import first_rows
from bayesirt.errors import ModelError, listing, warn
from bayesirt.families.arrays import NUMPY
from bayesirt.formula.encoding import require_columns
from bayesirt.formula.terms import Predictor
from bayesirt.model.design import Design
from bayesirt.model.occasions import holding_for, in_order
from bayesirt.model.predictors import ability_from, evaluate
from bayesirt.model.values import slices
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.results.mixture import class_scales
from bayesirt.results.persons import conditioned
from bayesirt.results.summaries import describe, labelled

_DRAWS = 4000
_PARTS = ("ability", "residual", "spread")


def _ends(levels: pd.Index, by: str, start: Hashable | None, end: Hashable | None) -> np.ndarray:
    """The positions of the two occasions."""
    words = [re.sub(r"\d+", "", level) for level in levels if isinstance(level, str)]
    if start is None and end is None and len(set(words)) > 1 and words == sorted(words):
        warn(
            f"The occasions are in alphabetical order, so this is {levels[-1]} less {levels[0]}. "
            "To choose, give start= and end=."
        )
    ends = names.require(
        levels.tolist(), [levels[0] if start is None else start, levels[-1] if end is None else end], f"values of {by}"
    )
    if ends[0] == ends[1]:
        raise ModelError(f"The change would be from {levels[ends[0]]} to itself. Give both start= and end=.")
    return ends


def _of_occasion(design: Design, by: str) -> frozenset[str]:
    """The other columns that ability reads and that hold for a person's whole occasion, such as their age then."""
    read = frozenset[str]().union(*(design.predictors[name].columns for name in _PARTS)) - design.person_columns - {by}
    return holding_for([by], read, design.data)


def change(draws: Draws, by: str, start: Hashable | None, end: Hashable | None, ci_prob: float) -> pd.DataFrame:
    design, data = draws.design, draws.design.data
    require_columns(data, [by], "by=")
    if data.levels[by] == "person":
        raise ModelError(f"{by} does not vary within a person, so nobody changes over it.")
    occasion, levels = in_order(data.rows([by])[by])
    ends, timed = _ends(levels, by, start, end), _of_occasion(design, by)
    parts = {name: design.predictors[name].within(design.ability_columns | timed | {by}) for name in _PARTS}
    if all(part.columns.isdisjoint(timed | {by}) for part in parts.values()):
        raise ModelError(
            f"Ability does not depend on {by} in this model. Fit it with ability='{by} + (0 + C({by})|person)'."
        )
    others = [name for name in design.latent.trait_columns if name not in timed | {by}]
    if varying := [name for name in others if data.levels[name] != "item"]:
        raise ModelError(f"Ability also varies with {listing(varying)}, so it has no one change over {by}.")
    traits = (
        design.latent.traits.keys[others].drop_duplicates()
        if design.latent.traits and others
        else pd.DataFrame(index=[0])
    )

    place = data.person.astype(np.int64) * len(levels) + occasion
    counts = np.bincount(place, minlength=len(data.persons) * len(levels)).reshape(-1, len(levels))[:, ends]
    examples = first_rows(place, len(data.persons) * len(levels)).reshape(-1, len(levels))[:, ends]
    frames = [
        data.table("person").join(data.rows(timed, rows)).assign(**{by: levels[at]})
        for rows, at in zip(examples.T, ends, strict=True)
    ]
    joint, columns = Joint.of(draws, _DRAWS), dict[Hashable, pd.Series]()
    for trait in traits.to_dict("records") if others else [{}]:
        name = "change" + f"_{':'.join(map(str, trait.values()))}" * bool(trait)
        columns |= dict(_described(joint, parts, [frame.assign(**trait) for frame in frames], name, ci_prob))
    table = pd.DataFrame(columns).set_axis(data.persons)
    # Without responses then, the model still predicts an occasion, unless it needs something that only they would tell.
    if timed or any(term.grouping and {"person", by} <= set(term.grouping.columns) for term in parts["ability"]):
        table[(counts == 0).any(axis=1)] = np.nan
    table = conditioned(table.assign(n_start=counts[:, 0], n_end=counts[:, 1]), draws)
    table.attrs |= {"start": levels[ends[0]], "end": levels[ends[1]]}
    return labelled(table.rename_axis(columns=f"{levels[ends[1]]} - {levels[ends[0]]}, {table.columns.name}"), ci_prob)


def _described(
    joint: Joint, parts: dict[str, Predictor], frames: list[pd.DataFrame], name: str, ci_prob: float
) -> pd.DataFrame:
    """In a mixture each person is in their drawn class, on the scale that all classes share."""
    design, tables, unit = joint.design, [], np.ones((1, 1, 1))
    if design.classes > 1:
        trait = 0 if design.latent.traits is None else design.latent.traits.codes(frames[0][:1])[0]
        unit = class_scales(design, joint.values)[0][..., [trait]]

    def ability(frame: pd.DataFrame) -> np.ndarray:
        return ability_from(design, lambda part: evaluate(parts[part].at(frame), joint.values), NUMPY)

    for persons in slices(len(frames[0]), len(joint) * design.classes):
        before, after = (ability(frame.iloc[persons]) for frame in frames)
        by_class = unit * (after - before) + np.zeros((len(joint), design.classes, 1))
        found = np.take_along_axis(by_class, joint.member[:, None, persons], axis=1)[:, 0]
        tables.append(
            describe(found, ci_prob, name).assign(**{name.replace("change", "p_positive", 1): (found > 0).mean(axis=0)})
        )
    return pd.concat(tables, ignore_index=True)
