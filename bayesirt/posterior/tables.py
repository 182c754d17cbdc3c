"""Tables of coefficients, variances, effects and items."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesirt import naming
from bayesirt.data import names
from bayesirt.data.labels import code_ids, combine
from bayesirt.design.design import OWN, Design
from bayesirt.design.encoding import require_columns
from bayesirt.design.variables import Effects
from bayesirt.errors import ModelError, listing
from bayesirt.inference.diagnostics import convergence
from bayesirt.posterior.draws import describe, effect_sds, flattened, labelled
from bayesirt.posterior.posterior import Posterior
from bayesirt.predictors import evaluate, item_parameters

_MAX_SPREAD_GROUPS = 20

type Entry = tuple[dict[str, Any], np.ndarray]  # a row's labels, and its draws [chain, draw]


def _entries(labels: dict[str, Any], draws: np.ndarray) -> list[Entry]:
    """One entry, or one for each class, from ``[chain, draw, class]``."""
    if draws.shape[2] == 1:
        return [(labels, draws[..., 0])]
    return [(labels | {naming.CLASS: k + 1}, draws[..., k]) for k in range(draws.shape[2])]


def _table(posterior: Posterior, keys: list[str], entries: list[Entry], ci_prob: float) -> pd.DataFrame:
    labels = pd.DataFrame(
        [labels for labels, _ in entries], columns=keys + [naming.CLASS] * (posterior.design.classes > 1)
    )
    if naming.CLASS in labels:
        labels[naming.CLASS] = labels[naming.CLASS].astype("Int64")
    draws = np.stack([draws for _, draws in entries], axis=2) if entries else np.zeros((*posterior.shape, 0))
    flat = draws.reshape(draws.shape[0] * draws.shape[1], -1)
    statistics = describe(flat, ci_prob).assign(p_positive=(flat > 0).mean(axis=0))
    return labelled(pd.concat([labels, statistics, convergence(draws)], axis=1), ci_prob)


def coefficients(posterior: Posterior, ci_prob: float) -> pd.DataFrame:
    design, entries = posterior.design, []
    for variable in design.coefficients:
        if variable.name in design.extras:
            continue
        draws = posterior.values[variable.name]
        if variable.name == "easiness_coef":
            draws = draws + naming.intercept_shift(design, posterior.values)
        for at, term in enumerate(variable.labels):
            entries += _entries({"parameter": variable.parameter, "term": term}, draws[..., at])
    return _table(posterior, ["parameter", "term"], entries, ci_prob)


def _spread_sds(posterior: Posterior, effects: Effects) -> dict[str, np.ndarray]:
    """The persons' SDs in each group of `spread`, where the groups are few."""
    spread, table = posterior.design.predictors["spread"], posterior.design.data.table("person")
    columns = sorted(spread.columns)
    groups = table.iloc[combine([table[name] for name in columns], len(table))[1]][columns]
    if not spread or effects.name != OWN or len(groups) > _MAX_SPREAD_GROUPS:
        return {}
    factors, sds = (
        np.exp(evaluate(spread.at(groups), posterior.values)),
        effect_sds(effects, posterior.values),
    )
    where = [
        ", ".join(f"{name}={value}" for name, value in zip(columns, row, strict=True))
        for row in groups.itertuples(index=False)
    ]
    return {
        f"{term} ({group})": sds[..., j] * factors[..., g]
        for j, term in enumerate(effects.labels)
        for g, group in enumerate(where)
    }


def variances(posterior: Posterior, ci_prob: float) -> pd.DataFrame:
    design, values, entries = posterior.design, posterior.values, []
    random = [effects for effects in design.effects if not (design.fixed_persons and effects.name == OWN)]
    for effects in random:
        sds = effect_sds(effects, values)
        found = {("sd", term): sds[..., j] for j, term in enumerate(effects.labels)}
        found |= {("sd", term): draws for term, draws in _spread_sds(posterior, effects).items()}
        found |= {("variance", term): sds[..., j] ** 2 for j, term in enumerate(effects.labels)}
        if effects.correlation is not None:
            found |= {("correlation", pair): values[effects.cor_name][..., j] for j, pair in enumerate(effects.pairs)}
        fellows = [other for other in random if other.parameter == effects.parameter]
        if len(fellows) > 1 and all(other.labels == ("Intercept",) for other in fellows):
            found["share", "Intercept"] = (sds**2 / sum(effect_sds(other, values) ** 2 for other in fellows))[..., 0]
        for (quantity, term), draws in found.items():
            labels = {
                "parameter": effects.parameter,
                "group": effects.group,
                "term": term,
                "quantity": quantity,
            }
            entries += _entries(labels, draws)
    return _table(posterior, ["parameter", "group", "term", "quantity"], entries, ci_prob)


def effects_of(design: Design, group: str) -> list[Effects]:
    """The random effects of a grouping factor, under any of its names."""
    found = [effects for effects in design.effects if effects.group == design.data.id_names.get(group, group)]
    if not found:
        groups = dict.fromkeys(effects.group for effects in design.effects)
        raise ModelError(
            f"The model has no random effects of {group!r}. It has those of {listing(groups, 10) or 'nothing'}."
        )
    return found


def effects(posterior: Posterior, group: str, ci_prob: float) -> pd.DataFrame:
    tables = []
    for own in effects_of(posterior.design, group):
        draws = flattened(posterior.complete if own.personal else posterior.values)[own.name]
        for k in range(draws.shape[1]):
            labels: dict[str, Any] = {
                "parameter": own.parameter,
                "term": np.tile(own.labels, len(own.levels)),
            }
            labels |= {naming.CLASS: k + 1} if draws.shape[1] > 1 else {}
            table = describe(draws[:, k], ci_prob).assign(p_positive=(draws[:, k] > 0).mean(axis=0))
            tables.append(pd.DataFrame(labels).join(table).set_axis(own.levels.repeat(own.width)))
    return labelled(pd.concat(tables), ci_prob)


def chosen_items(design: Design, items: Iterable[Hashable] | None) -> np.ndarray:
    """The positions of some items, in the order asked for."""
    known = design.data.items
    return np.arange(len(known)) if items is None else names.require(known.tolist(), items, "items")


def items(posterior: Posterior, chosen: Iterable[Hashable] | None, by: str | None, ci_prob: float) -> pd.DataFrame:
    design, data, values = posterior.design, posterior.design.data, flattened(posterior.values)
    if any(effects.personal and effects.parameter != "ability" for effects in design.effects):
        values = flattened(posterior.complete)
    axes, group = {"item": data.items}, None
    if by is not None:
        require_columns(data, [by], "by=")
        group, axes[by] = code_ids(data.rows([by])[by], by)
    n_groups = len(axes[by]) if by is not None else 1
    shape = (len(next(iter(values.values()))), design.classes, len(data.items) * n_groups)

    parts = []
    for name, draws in item_parameters(design, values, by=group).items():
        steps = {name: draws}
        if design.spec.family != "binary" and name != "discrimination":
            steps = {f"{name}_{k + 1}": draws[..., k] for k in range(draws.shape[-1])}
        for column, own in steps.items():
            flat = np.swapaxes(np.broadcast_to(own, shape), 1, 2).reshape(shape[0], -1)
            parts.append(describe(flat, ci_prob, column, median=name in ("difficulty", "threshold")))
    table = pd.concat(parts, axis=1)
    row = data.item.astype(np.int64) * n_groups + (0 if group is None else group)
    table["n_responses"] = np.bincount(row, minlength=shape[2]).repeat(design.classes)
    table = table.join(
        _item_facts(design).iloc[np.arange(len(table)) // (n_groups * design.classes)].reset_index(drop=True)
    )

    if design.classes > 1:
        axes[naming.CLASS] = pd.RangeIndex(1, design.classes + 1)
    table.index = pd.MultiIndex.from_product(axes.values(), names=list(axes)) if len(axes) > 1 else data.items
    table = table.iloc[np.arange(len(table)).reshape(len(data.items), -1)[chosen_items(design, chosen)].ravel()]
    return labelled(table if by is None else table[table["n_responses"] > 0], ci_prob)


def _item_facts(design: Design) -> pd.DataFrame:
    """The trait of each item, and the label of the category that each step leads up to."""
    facts = pd.DataFrame(index=range(len(design.data.items)))
    if design.spec.family != "binary":
        steps = [{f"category_{k}": label for k, label in enumerate(own.labels) if k} for own in design.data.scales]
        facts = pd.DataFrame(steps, dtype=object)
    if design.traits is not None and design.traits.label in design.data.item_table:
        facts["trait"] = design.data.item_table[design.traits.label].array
    return facts
