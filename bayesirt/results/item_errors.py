"""The items' joint posterior error in a few columns, so that a table of them can serve as anchors.

`model.anchor_errors` says what the columns mean. They come from a factor analysis of the draws, in which each item's
values may also correlate among themselves. The first shared errors are exactly those of the origin and the unit.
"""

import numpy as np
import pandas as pd

from bayesirt.model.anchor_errors import error_column
from bayesirt.model.quantities import ItemValues
from bayesirt.model.values import slices

_MAX_DRAWS = 2000
_MAX_NUMBERS = 4_000_000  # beyond which fewer draws are used, but at least
_MIN_DRAWS = 400
_ROUNDS = 25
_NUDGE = 1e-6  # of the origin or the unit, for a derivative
_RIDGE = 1e-8  # keeps the covariance of values that are fixed, or are the same in all items, invertible


def error_columns(parameters: ItemValues, n_samples: int, traits: np.ndarray) -> pd.DataFrame:
    """A row for each item of a model without classes. There is a shared error for each parameter and trait."""
    rows, items = parameters.rows, parameters.rows.items
    names = list(dict.fromkeys([*items.parameters, *(name for block, _ in rows.parts for name in block.predictors)]))
    wanted = np.clip(_MAX_NUMBERS // (len(traits) * len(names)), _MIN_DRAWS, _MAX_DRAWS)
    kept = slice(None, None, -(-n_samples // wanted))
    errors, units = np.zeros((len(range(n_samples)[kept]), len(traits), len(names))), np.ones((len(traits), len(names)))
    rescalings = np.zeros((*units.shape, 2))
    for (block, at), item in zip(rows.parts, parameters.parts, strict=True):
        typical = item.changed(
            {name: np.broadcast_to(its, (n_samples, 1, len(at))).mean(axis=(0, 1)) for name, its in item.linear.items()}
        )
        nudged = [block.family.rescaled(typical, *line) for line in ((1.0, _NUDGE), (1 + _NUDGE, 0.0))]
        for name, value in item.linear.items():
            linear = np.broadcast_to(value, (n_samples, 1, len(at)))[:, 0]
            rescalings[at, names.index(name)] = (
                np.transpose([its.linear[name] - typical.linear[name] for its in nudged]) / _NUDGE
            )
            errors[:, at, names.index(name)] = linear[kept] - linear[0]
            if name in block.parameters:
                link, natural = block.parameters[name].link, np.broadcast_to(item.natural(name), linear[:, None].shape)
                units[at, names.index(name)] = link.steepness(link.linear(item.xp, natural.mean(axis=(0, 1))))
    errors -= errors.mean(axis=0)
    if not errors.any():
        return pd.DataFrame(index=range(len(traits)))

    common = {
        name for block, _ in rows.parts for its in block.family.series if its.is_common for name in block.predictors
    }
    leading = [at for at, name in enumerate(names) if name in {*items.parameters, *common} and errors[..., at].any()]
    standard = errors[..., leading] / (errors[..., leading].std(axis=0) + _RIDGE)
    shared, own = _factor_analysis(
        errors, np.hstack([standard[:, traits == t].mean(axis=1) for t in np.unique(traits)])
    )
    by_trait = [rescalings * (errors.any(axis=0) & (traits == t)[:, None])[..., None] for t in np.unique(traits)]
    shared, own = _with_scale_apart(shared, own, np.concatenate(by_trait, axis=-1))
    return _table(names, len(items.parameters), shared, own, units * errors.any(axis=0))


def _factor_analysis(errors: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Loadings ``[item, value, factor]`` and each item's own covariance, from errors ``[sample, item, value]``.

    It is fitted by EM, from a guess at the factors' `scores`, ``[sample, factor]``.
    """
    n_samples, n_items, n_values = errors.shape
    flat, ridge, identity = errors.reshape(n_samples, -1), _RIDGE * np.eye(n_values), np.eye(scores.shape[1])
    by_item = (np.moveaxis(errors[:, part], 0, 2) for part in slices(n_items, n_samples * n_values))
    total = np.concatenate([part @ part.mT for part in by_item]) / n_samples
    doubt = identity / (n_items + 1)  # the covariance of the factors about their scores
    for _ in range(_ROUNDS):
        root = np.linalg.cholesky(scores.T @ scores / n_samples + doubt)
        loadings = np.linalg.solve(root, scores.T @ flat / n_samples).T.reshape(n_items, n_values, -1)
        own = total - loadings @ loadings.mT + ridge
        weights = np.linalg.solve(own, loadings).reshape(n_items * n_values, -1)
        doubt = np.linalg.inv(identity + loadings.reshape(weights.shape).T @ weights)
        scores = flat @ weights @ doubt
    return loadings, own


def _with_scale_apart(shared: np.ndarray, own: np.ndarray, rescalings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same errors, with the part that only moves the scale made independent of the rest.

    `rescalings` is ``[item, value, direction]``. A factor that moved the scale and something else would let new
    responses, which do show that something, seem to tell the scale too. Its loadings are far too rough for that.
    """
    sd = np.sqrt((shared**2).sum(axis=-1) + np.diagonal(own, 0, 1, 2)).reshape(-1, 1)
    loadings, directions = (its.reshape(len(sd), -1) / sd for its in (shared, rescalings))
    directions = directions[:, np.abs(rescalings).max(axis=(0, 1)) > _NUDGE]
    sizes = np.linalg.lstsq(directions, loadings)[0]
    left, singular, _ = np.linalg.svd(loadings - directions @ sizes, full_matrices=False)
    of_scale, others = directions @ np.linalg.qr(sizes.T, "r").T, left * singular
    # There stay as many shared errors as there were. What they leave of an item's covariance is its own.
    kept = (np.hstack([of_scale, others]) * sd).reshape(*shared.shape[:2], -1)[..., : shared.shape[-1]]
    values, vectors = np.linalg.eigh(own + shared @ shared.mT - kept @ kept.mT)
    return kept, (vectors * np.maximum(values, np.linalg.eigvalsh(own) / 2)[:, None]) @ vectors.mT


def _table(names: list[str], n_parameters: int, shared: np.ndarray, own: np.ndarray, units: np.ndarray) -> pd.DataFrame:
    """The members of a series are taken as independent given the parameters, so the columns grow only in step."""
    factor, columns = np.linalg.cholesky(own), dict[str, np.ndarray]()
    for at, name in enumerate(names):
        n_before = min(at, n_parameters)
        loadings: dict[str | int, np.ndarray] = {name: np.linalg.norm(factor[:, at, n_before:], axis=1)}
        loadings |= {names[k]: factor[:, at, k] for k in range(n_before) if units[:, k].any()}
        loadings |= {k + 1: shared[:, at, k] for k in range(shared.shape[2])}
        if units[:, at].any():
            columns |= {error_column(name, source): its * units[:, at] for source, its in loadings.items()}
    return pd.DataFrame(columns)
