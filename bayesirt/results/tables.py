"""Tables of coefficients, variances and effects."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.labels import combine
from bayesirt.errors import ModelError, listing
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.predictors import evaluate
from bayesirt.model.values import flattened
from bayesirt.model.variables import Effects
from bayesirt.results.draws import Draws
from bayesirt.results.persons import conditioned
from bayesirt.results.summaries import describe, labelled
from bayesirt.sampling.convergence import convergence

_MAX_SPREAD_GROUPS = 20
_MAX_ADDED_ELEMENTS = 20

type Entry = tuple[dict[str, Any], np.ndarray]  # a row's labels, and its values [chain, draw]


def _entries(labels: dict[str, Any], values: np.ndarray) -> list[Entry]:
    """One entry, or one for each class, from ``[chain, draw, class]``."""
    if values.shape[2] == 1:
        return [(labels, values[..., 0])]
    return [(labels | {naming.CLASS: k + 1}, values[..., k]) for k in range(values.shape[2])]


def _table(draws: Draws, keys: list[str], entries: list[Entry], ci_prob: float) -> pd.DataFrame:
    labels = pd.DataFrame([labels for labels, _ in entries], columns=keys + [naming.CLASS] * (draws.design.classes > 1))
    if naming.CLASS in labels:
        labels[naming.CLASS] = labels[naming.CLASS].astype("Int64")
    stacked = np.stack([values for _, values in entries], axis=2) if entries else np.zeros((*draws.shape, 0))
    flat = stacked.reshape(stacked.shape[0] * stacked.shape[1], -1)
    statistics = describe(flat, ci_prob).assign(p_positive=(flat > 0).mean(axis=0))
    return labelled(pd.concat([labels, statistics, convergence(stacked)], axis=1), ci_prob)


def coefficients(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design, entries = draws.design, []
    for variable in design.leading_coefficients:
        values = draws.values[variable.name]
        if variable.name == naming.SHIFTED:
            values = values + naming.intercept_shift(design, draws.values)
        for at, term in enumerate(variable.labels):
            entries += _entries({"parameter": variable.parameter, "term": term}, values[..., at])
    return _table(draws, ["parameter", "term"], entries, ci_prob)


def added(draws: Draws, ci_prob: float) -> pd.DataFrame:
    """The variables that a user added, but for those with too many elements to read."""
    entries: list[Entry] = []
    for name, array in draws.extra.items():
        if array[0, 0].size <= _MAX_ADDED_ELEMENTS:
            cells = product(*(array.get_index(dim) for dim in array.dims[2:]))
            values = array.to_numpy().reshape(*draws.shape, -1).astype(float)
            entries += [
                ({"parameter": name, "term": ", ".join(map(str, cell))}, values[..., at])
                for at, cell in enumerate(cells)
            ]
    return _table(draws, ["parameter", "term"], entries, ci_prob)


def _sds(draws: Draws, effects: Effects) -> np.ndarray:
    sds = effects.sd_values(draws.values)
    return np.broadcast_to(sds, (*draws.shape, *sds.shape[-2:]))


def _spread_sds(draws: Draws, effects: Effects) -> dict[str, np.ndarray]:
    """The persons' SDs in each group of `spread`, where the groups are few."""
    spread, table = draws.design.predictors["spread"], draws.design.data.table("person")
    columns = sorted(spread.columns.intersection(table))
    groups = table.iloc[combine([table[name] for name in columns], len(table))[1]][columns]
    if not spread or effects.name != RESIDUAL or len(groups) > _MAX_SPREAD_GROUPS:
        return {}
    factors, sds = np.exp(evaluate(spread.at(draws.design.latent.by_trait(groups)), draws.values)), _sds(draws, effects)
    # A factor differs by trait only where each trait has a term of its own.
    factors = factors.reshape(*factors.shape[:-1], len(groups), -1)[
        ..., np.arange(effects.width) % draws.design.latent.n_traits
    ]
    where = [", ".join(f"{name}={value}" for name, value in row.items()) for row in groups.to_dict("records")]
    return {
        f"{term} ({group})": sds[..., j] * factors[..., g, j]
        for j, term in enumerate(effects.labels)
        for g, group in enumerate(where)
    }


def variances(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design, entries = draws.design, []
    random = [
        effects for effects in design.effects if not (design.latent.has_fixed_persons and effects.name == RESIDUAL)
    ]
    for effects in random:
        sds, block = _sds(draws, effects), design.block_of(effects.name)
        found = {("sd", term): sds[..., j] for j, term in enumerate(effects.labels)}
        found |= {("sd", term): values for term, values in _spread_sds(draws, effects).items()}
        found |= {("variance", term): sds[..., j] ** 2 for j, term in enumerate(effects.labels)}
        if block is not None and block.correlation is not None and effects is block.members[-1]:
            found |= {("correlation", pair): draws.values[block.cor_name][..., j] for j, pair in enumerate(block.pairs)}
        fellows = [other for other in random if other.parameter == effects.parameter]
        if len(fellows) > 1 and all(other.labels == ("Intercept",) for other in fellows):
            found["share", "Intercept"] = (sds**2 / sum(_sds(draws, other) ** 2 for other in fellows))[..., 0]
        for (quantity, term), values in found.items():
            of = block.members if block is not None and quantity == "correlation" else [effects]
            parameter = ", ".join(dict.fromkeys(member.parameter for member in of))
            entries += _entries(
                {"parameter": parameter, "group": effects.group, "term": term, "quantity": quantity}, values
            )
    return _table(draws, ["parameter", "group", "term", "quantity"], entries, ci_prob)


def effects_of(design: Design, group: str) -> list[Effects]:
    """The random effects of a grouping factor, under any of its names."""
    found = [effects for effects in design.effects if effects.group == design.data.id_names.get(group, group)]
    if not found:
        groups = dict.fromkeys(effects.group for effects in design.effects)
        raise ModelError(
            f"The model has no random effects of {group!r}. It has those of {listing(groups, 10) or 'nothing'}."
        )
    return found


def effects(draws: Draws, group: str, ci_prob: float) -> pd.DataFrame:
    tables = []
    for variable in effects_of(draws.design, group):
        values = flattened(draws.persons.effects if variable.personal else draws.values)[variable.name]
        for k in range(values.shape[1]):
            labels: dict[str, Any] = {
                "parameter": variable.parameter,
                "term": np.tile(variable.labels, len(variable.levels)),
            }
            labels |= {naming.CLASS: k + 1} if values.shape[1] > 1 else {}
            table = describe(values[:, k], ci_prob).assign(p_positive=(values[:, k] > 0).mean(axis=0))
            tables.append(pd.DataFrame(labels).join(table).set_axis(variable.levels.repeat(variable.width)))
    table = labelled(pd.concat(tables), ci_prob)
    return conditioned(table, draws) if variable.personal else table
