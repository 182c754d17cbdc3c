"""What can go wrong with a mixture's classes, beyond the sampler's own diagnostics."""

from itertools import combinations

import numpy as np

from bayesirt.model.design import Design
from bayesirt.model.naming import class_shares
from bayesirt.model.predictors import item_predictors, trait_slopes
from bayesirt.model.values import Values

# A small class is empty if its share's 5% quantile is this small a part of its 95%. A count of ten certain
# members is as vague as that.
_EMPTY_RATIO = 1 / 3
_EMPTY_SHARE = 0.1
_MIN_MEMBERS = 10
# Two classes are separated if some difference between them is this many posterior SDs from zero.
_SEPARATED = 3.0


def item_differences(design: Design, values: Values, first: int, second: int) -> dict[str, np.ndarray]:
    """Each item predictor in the second class less the first, ``[..., item]``, where classes may differ.

    Easiness is net of the shift in ability that best explains it, which is under "shift", ``[..., scale]``.
    """
    found = item_predictors(design, values)
    differences = {
        name: found[name][..., second, :] - found[name][..., first, :]
        for name in design.item_predictor_names
        if found[name].shape[-2:-1] == (design.classes,)
    }
    if "easiness" in differences:
        slopes = trait_slopes(design, values)[..., [first, second], :, :].mean(axis=-3)
        shift = common_shift(design, slopes, differences["easiness"])
        net = differences["easiness"] - (slopes * shift[..., None, :]).sum(axis=-1)
        differences |= {"easiness": net, "shift": shift[..., np.unique(design.latent.scales)]}
    return differences


def common_shift(design: Design, slopes: np.ndarray, easier: np.ndarray) -> np.ndarray:
    """The shift ``[..., trait]`` that leaves items ``[..., item]`` no easier on average, on any trait.

    Where several shifts would, as in a bifactor model, it is the smallest.
    """
    counted = (design.trait_pattern * np.sign(slopes.mean(axis=tuple(range(slopes.ndim - 2))))).T
    return (np.linalg.pinv(counted @ slopes, rtol=1e-8) @ (counted @ easier[..., None]))[..., 0]


def separation(design: Design, values: Values, first: int, second: int) -> float:
    """The largest difference between two classes, in posterior SDs."""
    parts = list(item_differences(design, values, first, second).values())
    for name in ("class_mean", *(effects.sd_name for effects in design.latent.effects)):
        if name in values:
            parts.append(values[name][..., second, :] - values[name][..., first, :])
    draws = np.concatenate(parts, axis=-1)
    return float(np.max(np.abs(draws.mean(axis=(0, 1))) / (draws.std(axis=(0, 1)) + 1e-9)))


def class_problems(design: Design, values: Values) -> list[str]:
    """Empty classes, and pairs that the data do not tell apart."""
    if design.classes == 1:
        return []
    lead = next(iter(values.values())).shape[:2]
    shares = np.broadcast_to(class_shares(design, values), (*lead, design.classes))
    low, middle, high = np.quantile(shares, [0.05, 0.5, 0.95], axis=(0, 1))
    few = middle * len(design.data.persons) < _MIN_MEMBERS
    empty = few | ((middle < _EMPTY_SHARE) & (low < _EMPTY_RATIO * high))
    problems = [
        f"Class {k + 1} is empty, or nearly: its share (class_share) lies between {low[k]:.1%} and {high[k]:.1%}. "
        "The data show no such class, so fit fewer classes."
        for k in np.flatnonzero(empty)
    ]
    for first, second in combinations(np.flatnonzero(~empty).tolist(), 2):
        if (largest := separation(design, values, first, second)) < _SEPARATED:
            problems.append(
                f"Classes {first + 1} and {second + 1} are not separated: none of their parameters differs by "
                f"more than {largest:.1f} posterior SDs. Fit fewer classes, or add persons or a collateral variable."
            )
    return problems
