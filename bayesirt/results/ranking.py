"""Is A above B? Differences and ranks, which overlapping intervals do not give."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from bayesirt.data import names
from bayesirt.errors import ModelError, listing
from bayesirt.model.quantities import ItemValues, in_table_order
from bayesirt.model.values import count, flattened, slices
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.results.persons import ability_draws, ability_names, conditioned, trait_names
from bayesirt.results.summaries import describe, labelled
from bayesirt.results.tables import effects_of


class Levels(NamedTuple):
    """One quantity of each person, item or school."""

    name: str
    labels: pd.Index
    values: np.ndarray  # [sample, level]
    is_ratio: bool = False


def _of_items(draws: Draws) -> Iterator[Levels]:
    """Each quantity that an item has one of. Its steps count as one, by their mean."""
    design, values = draws.design, draws.flat()
    items, shape = ItemValues.of(design, values), (count(values), design.classes, len(design.data.items))
    for what in (what for what in in_table_order(design.items) if what.axis != "option"):
        value = items.get(what)
        value = np.broadcast_to(np.ma.masked_invalid(value).mean(axis=-1).filled(np.nan) if what.axis else value, shape)
        has_it = ~np.isnan(value[0, 0])
        labels = design.data.items if has_it.all() else design.data.items[has_it]
        for k in range(design.classes):
            yield Levels(what.name + f"_{k + 1}" * (design.classes > 1), labels, value[:, k, has_it], what.is_ratio)


def _of_group(draws: Draws, group: str) -> Iterator[Levels]:
    for effects in effects_of(draws.design, group):
        values = flattened(draws.persons.effects if effects.personal else draws.values)[effects.name]
        for k, at in np.ndindex(values.shape[1], effects.width):
            name = effects.parameter + f"[{effects.labels[at]}]" * (effects.labels[at] != "Intercept")
            yield Levels(name + f"_{k + 1}" * (values.shape[1] > 1), effects.levels, values[:, k, at :: effects.width])


def level_draws(draws: Draws, group: str, parameter: str | None) -> Levels:
    """A quantity of a group's levels. By default the first."""
    design = draws.design
    role = design.data.id_names.get(group, group)
    if role == "person" and design.classes > 1 and parameter in (None, *(traits := trait_names(design))):
        at = traits.index(parameter) if parameter else 0
        return Levels(traits[at], design.data.persons, Joint.of(draws).abilities_on_one_scale()[:, at])
    if role == "person":
        values = ability_draws(draws)
        found = [Levels(name, design.data.persons, values[:, at]) for at, name in enumerate(ability_names(design))]
    else:
        found = list(_of_items(draws) if role == "item" else _of_group(draws, group))
    if chosen := [levels for levels in found if parameter in (None, levels.name)]:
        return chosen[0]
    raise ModelError(f"{group} has no parameter {parameter!r}. Choose from {listing((its.name for its in found), 20)}.")


def contrast(
    draws: Draws, group: str, first: Hashable, second: Hashable, parameter: str | None, ci_prob: float
) -> pd.DataFrame:
    levels = level_draws(draws, group, parameter)
    at_first, at_second = names.require(levels.labels.tolist(), [first, second], f"levels of {group}")
    difference = levels.values[:, [at_first]] - levels.values[:, [at_second]]
    table = describe(difference, ci_prob).assign(p_positive=np.heaviside(difference, 0).mean())
    table.insert(0, "parameter", levels.name)
    return _finished(draws, group, table.set_axis(pd.Index([f"{first} - {second}"], name=group)), ci_prob)


def ranks(draws: Draws, group: str, parameter: str | None, ci_prob: float) -> pd.DataFrame:
    levels = level_draws(draws, group, parameter)
    if (is_blank := np.isnan(levels.values[0])).any():  # those who missed an occasion
        levels = levels._replace(labels=levels.labels[~is_blank], values=levels.values[:, ~is_blank])
    parts = (rankdata(-levels.values[part], "min", axis=1).astype(np.int32) for part in slices(*levels.values.shape))
    ranked = np.concatenate(list(parts))
    lower, upper = np.quantile(ranked, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0, method="inverted_cdf")
    table = {
        "rank": ranked.mean(axis=0),
        "rank_lower": lower,
        "rank_upper": upper,
        "p_first": (ranked == 1).mean(axis=0),
    }
    return _finished(draws, group, pd.DataFrame(table, levels.labels), ci_prob)


def _finished(draws: Draws, group: str, table: pd.DataFrame, ci_prob: float) -> pd.DataFrame:
    is_of_persons = draws.design.data.id_names.get(group, group) == "person"
    return labelled(conditioned(table, draws) if is_of_persons else table, ci_prob)
