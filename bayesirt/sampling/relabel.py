"""Undoing label switching: the classes of every draw are put in one order."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesirt.model.design import Design
from bayesirt.model.naming import class_shares
from bayesirt.model.predictors import item_predictors
from bayesirt.model.values import Values

_MAX_ROUNDS = 20


def class_profiles(design: Design, values: Values) -> np.ndarray:
    """What tells the classes apart, ``[..., class, feature]``: item predictors, then all the rest."""
    parts = list(item_predictors(design, values).values())
    parts += [values[name] for name in ("membership_coef", "class_mean") if name in values]
    parts += [np.log(values[effects.sd_name]) for effects in design.latent.effects if effects.estimated.any()]
    return np.concatenate([part for part in parts if part.shape[-2:-1] == (design.classes,)], axis=-1)


def _permutations(profiles: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """For each draw, the order of its classes that is nearest to the draws' common profile."""
    orders = np.zeros(profiles.shape[:2], dtype=int)
    centre, variance = pivot, profiles.var(axis=(0, 1))[None]
    for _ in range(_MAX_ROUNDS):
        # The nearest order under a diagonal normal for each class; terms that no order changes are dropped.
        precision = np.broadcast_to(1 / np.maximum(variance, 1e-12), centre.shape)
        costs = profiles**2 @ precision.T / 2 - profiles @ (centre * precision).T
        previous, orders = orders, np.array([linear_sum_assignment(cost.T)[1] for cost in costs])
        if np.array_equal(previous, orders):
            break
        ordered = np.take_along_axis(profiles, orders[..., None], axis=1)
        centre, variance = ordered.mean(axis=0), ordered.var(axis=0)
    return orders


def relabel(design: Design, values: Values, log_density: np.ndarray) -> dict[str, np.ndarray]:
    """Values ``[chain, draw, class, element]`` with matching classes, the largest on average first."""
    profiles = class_profiles(design, values)
    flat = profiles.reshape(-1, *profiles.shape[2:])
    orders = _permutations(flat, flat[np.argmax(log_density)]).reshape(profiles.shape[:3])
    shares = np.broadcast_to(class_shares(design, values), orders.shape)
    orders = orders[..., np.argsort(-np.take_along_axis(shares, orders, axis=2).mean(axis=(0, 1)), kind="stable")]
    return _reordered(values, orders)


def relabel_like(design: Design, values: Values, other: Values) -> dict[str, np.ndarray]:
    """Relabelled values, with their classes in the order that is nearest to those of `other`."""
    ours, theirs = (class_profiles(design, draws).mean(axis=(0, 1)) for draws in (values, other))
    order = linear_sum_assignment(((theirs[:, None] - ours) ** 2).sum(axis=-1))[1]
    return _reordered(values, order[None, None])


def _reordered(values: Values, orders: np.ndarray) -> dict[str, np.ndarray]:
    return {
        name: np.take_along_axis(value, orders[..., None], axis=2) if value.shape[2] > 1 else value
        for name, value in values.items()
    }
