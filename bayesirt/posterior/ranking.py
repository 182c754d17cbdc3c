"""Is A above B? Differences and ranks, which overlapping intervals do not give."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from bayesirt.data import names
from bayesirt.errors import ModelError, listing
from bayesirt.posterior.draws import count, describe, flattened, labelled, slices
from bayesirt.posterior.persons import ability_draws, ability_names
from bayesirt.posterior.posterior import Posterior
from bayesirt.posterior.tables import effects_of
from bayesirt.predictors import item_parameters


def level_draws(posterior: Posterior, group: str, parameter: str | None) -> tuple[str, pd.Index, np.ndarray]:
    """A quantity's name, the group's levels, and its draws ``[sample, level]``. By default the first quantity."""
    design = posterior.design
    role, found = design.data.id_names.get(group, group), {}
    if role == "person":
        draws = ability_draws(posterior)
        found = {name: (design.data.persons, draws[:, at]) for at, name in enumerate(ability_names(design))}
    elif role == "item":
        values = flattened(posterior.values)
        for name, draws in item_parameters(design, values).items():
            draws = (
                np.nanmean(draws, axis=-1)
                if name in ("easiness", "threshold") and design.spec.family != "binary"
                else draws
            )
            draws = np.broadcast_to(draws, (count(values), design.classes, len(design.data.items)))
            for k in range(design.classes):
                found[f"{name}_{k + 1}" if design.classes > 1 else name] = design.data.items, draws[:, k]
    else:
        for effects in effects_of(design, group):
            draws = flattened(posterior.values)[effects.name]
            for k, at in np.ndindex(draws.shape[1], effects.width):
                name = effects.parameter + (f"[{effects.labels[at]}]" if effects.labels[at] != "Intercept" else "")
                found[f"{name}_{k + 1}" if draws.shape[1] > 1 else name] = (
                    effects.levels,
                    draws[:, k, at :: effects.width],
                )
    parameter = parameter or next(iter(found))
    if parameter not in found:
        raise ModelError(f"{group} has no parameter {parameter!r}. Choose from {listing(found, 20)}.")
    return parameter, *found[parameter]


def contrast(
    posterior: Posterior, group: str, first: Hashable, second: Hashable, parameter: str | None, ci_prob: float
) -> pd.DataFrame:
    name, levels, draws = level_draws(posterior, group, parameter)
    at_first, at_second = names.require(levels.tolist(), [first, second], f"levels of {group}")
    difference = draws[:, [at_first]] - draws[:, [at_second]]
    table = describe(difference, ci_prob).assign(p_positive=(difference > 0).mean())
    table.insert(0, "parameter", name)
    return labelled(table.set_axis(pd.Index([f"{first} - {second}"], name=group)), ci_prob)


def ranks(posterior: Posterior, group: str, parameter: str | None, ci_prob: float) -> pd.DataFrame:
    _, levels, draws = level_draws(posterior, group, parameter)
    ranked = np.concatenate([rankdata(-draws[part], "min", axis=1).astype(np.int32) for part in slices(*draws.shape)])
    lower, upper = np.quantile(ranked, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0, method="inverted_cdf")
    table = {
        "rank": ranked.mean(axis=0),
        "rank_lower": lower,
        "rank_upper": upper,
        "p_first": (ranked == 1).mean(axis=0),
    }
    return labelled(pd.DataFrame(table, levels), ci_prob)
