"""Response probabilities for any rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import helmert
from scipy.stats import qmc

from bayesirt.data.labels import combine
from bayesirt.errors import DataError, ModelError, listing
from bayesirt.families.arrays import NUMPY
from bayesirt.formula.encoding import positions
from bayesirt.model.design import Design
from bayesirt.model.predictors import BlockRows, discrimination_from, evaluate, seen_by
from bayesirt.model.values import Values, count, slices
from bayesirt.model.variables import EffectBlock
from bayesirt.progress import with_progress
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.results.rows import STATED_ABILITY, completed, in_layers
from bayesirt.results.summaries import describe, labelled
from bayesirt.results.tables import effects_of

_MANY = 20_000_000  # rows times draws, beyond which the draws are thinned
_MIN_DRAWS = 500
_GRID_STEP = 1.2  # in logits
_CLASS_POINTS = 512


@dataclass(frozen=True)
class _Asked:
    """How to treat effects whose level is not known."""

    average: bool
    at_sd: dict[str, float]  # by variable


@dataclass(frozen=True)
class _Normal:
    """A predictor over the unknown effects: its mean ``[sample, class, row]``, plus loadings on standard normals.

    The loadings are ``[sample, class, row, term]`` for each block of effects, so predictors that share one correlate.
    """

    mean: Any
    loadings: dict[EffectBlock, np.ndarray]

    def covariance(self, other: "_Normal") -> Any:
        shared = self.loadings.keys() & other.loadings.keys()
        return sum(((self.loadings[block] * other.loadings[block]).sum(axis=-1) for block in shared), 0.0)

    def plus(self, other: "_Normal", times: Any) -> "_Normal":
        """This and a multiple of another."""
        loadings, factor = dict(self.loadings), np.expand_dims(times, -1)
        for block, loading in other.loadings.items():
            loadings[block] = loadings.get(block, 0.0) + factor * loading
        return _Normal(self.mean + times * other.mean, loadings)

    def given(self, other: "_Normal", value: Any) -> "_Normal":
        """This, where the other has a value."""
        if self.loadings.keys().isdisjoint(other.loadings):
            return self
        slope = self.covariance(other) / np.maximum(other.covariance(other), 1e-300)
        return self.plus(replace(other, mean=other.mean - value), -slope)

    def nodes(self, step: float | None = None) -> list[tuple[Any, float]]:
        """Values and weights that average over it: Gauss-Hermite, or an even grid with this step for steep curves."""
        sd = np.sqrt(self.covariance(self))
        if not np.any(sd):
            return [(self.mean, 1.0)]
        nodes, weights = special.roots_hermitenorm(7)
        if step is not None:
            half = int(np.ceil(5 * np.hypot(1, min(np.max(sd) / step, 10))))
            nodes = np.linspace(-5.5, 5.5, 2 * half + 1)
            weights = np.exp(-(nodes**2) / 2)
        return [(self.mean + sd * node, weight) for node, weight in zip(nodes, weights / weights.sum(), strict=True)]


def _predictor(design: Design, name: str, values: Values, frame: pd.DataFrame, asked: _Asked) -> _Normal:
    predictor = design.predictors[name]
    is_free, loadings = predictor.is_free(frame), {}
    mean = evaluate(predictor.at(frame).without(asked.at_sd), values) + np.zeros((count(values), 1, 1))
    for term in predictor:
        if term.grouping is None:
            continue
        block, is_unknown = design.block_of(term.variable), is_free & (term.grouping.codes(frame) < 0)
        if block is None:
            # A series, such as the gaps between steps, has no population, so an unseen item takes the others' mean.
            mean = mean + values[term.variable].mean(axis=-1, keepdims=True) * is_unknown
        elif term.variable in asked.at_sd or (asked.average and is_unknown.any()):
            (effects,) = (member for member in block.members if member.name == term.variable)
            slopes = np.zeros((len(frame), effects.width))
            slopes[is_free] = term.slopes(frame[is_free]).toarray()
            if term.variable in asked.at_sd:
                moved = np.arange(effects.width) == 0 if effects.labels[0] == "Intercept" else 1
                mean = mean + asked.at_sd[term.variable] * (effects.sd_values(values) * moved) @ slopes.T
            else:
                loadings[block] = (slopes * is_unknown[:, None]) @ block.factor(values)[
                    ..., block.terms[effects.name], :
                ]
    return _Normal(mean, loadings)


def _class_normals(classes: int) -> np.ndarray:
    """Evenly spread standard normals ``[point, class]``, less their mean over classes, which a softmax ignores."""
    half = special.ndtri(qmc.Sobol(classes - 1, seed=0).random(_CLASS_POINTS // 2))
    points = np.concatenate([half, -half])
    # So few points would else have a variance below 1.
    return np.linalg.solve(np.linalg.cholesky(points.T @ points / len(points)), points.T).T @ helmert(classes)


def _class_weights(joint: Joint, frame: pd.DataFrame, asked: _Asked) -> np.ndarray:
    """A known person's posterior class probabilities, and anyone else's prior ones."""
    design = joint.design
    logits = _predictor(design, "membership", joint.values, frame, asked)
    mean, sd = logits.mean + np.zeros((design.classes, 1)), np.sqrt(logits.covariance(logits))
    normals = _class_normals(design.classes) if np.any(sd) else np.zeros((1, 1))
    prior = sum(special.softmax(mean + sd * z[:, None], axis=1) for z in normals) / len(normals)
    at = positions(design.data.persons, frame["person"])
    return np.where(at >= 0, joint.membership[..., at], prior)


def _points(
    design: Design, normals: dict[str, _Normal], fixed: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], float]]:
    """Values of the predictors with their weights, taking one after another given those before."""
    reads_ability = any(family.reads_ability for family in design.items.families)
    name = next((name for name in normals if name not in ("ability", "easiness")), "ability" if reads_ability else None)
    if name in normals:
        rest = {other: normal for other, normal in normals.items() if other != name}
        for value, weight in normals[name].nodes(_GRID_STEP / 2 if name == "ability" else None):
            conditional = {other: normal.given(normals[name], value) for other, normal in rest.items()}
            yield from ((point, weight * inner) for point, inner in _points(design, conditional, fixed | {name: value}))
        return
    # Ability and easiness matter only through the logit, so all their variation can be put into easiness.
    easiness = normals["easiness"]
    if "ability" in normals:
        ability, fixed = replace(normals["ability"], mean=0.0), fixed | {"ability": normals["ability"].mean}
        easiness = easiness.plus(ability, discrimination_from(design, fixed.get("discrimination", 0.0)))
    yield from ((fixed | {"easiness": value}, weight) for value, weight in easiness.nodes(_GRID_STEP))


def _probabilities(joint: Joint, frame: pd.DataFrame, asked: _Asked) -> np.ndarray:
    """``[sample, row, category]``."""
    design = joint.design
    normals = {name: _predictor(design, name, joint.values, frame, asked) for name in design.item_predictor_names}
    seen = seen_by(design, lambda name: normals[name].mean, NUMPY, positions(design.data.items, frame["item"]))
    normals = {name: replace(normals[name], mean=seen.value_of(name)) for name in design.items.predictors}
    certain = {
        name: normals.pop(name).mean for name in list(normals) if not normals[name].loadings and name != "easiness"
    }
    normals["ability"] = _Normal(0.0, {})
    for layer, (weight, rows_in_layer) in enumerate(zip(seen.weights, in_layers(design, frame), strict=True)):
        mean, residual, spread = (
            _predictor(design, name, joint.values, rows_in_layer, asked) for name in ("ability", "residual", "spread")
        )
        stated = _Normal(np.asarray(frame.get(STATED_ABILITY + str(layer or ""), 0.0)), {})
        normals["ability"] = normals["ability"].plus(mean.plus(residual, np.exp(spread.mean)).plus(stated, 1.0), weight)
    rows, total = BlockRows(design.items, design.items.block_numbers(frame["item"])), 0.0
    for point, weight in _points(design, normals, certain):
        total = total + weight * np.exp(rows.log_probabilities(NUMPY, point["ability"], point.__getitem__))
    if design.classes > 1:
        return np.sum(total * _class_weights(joint, frame, asked)[..., None], axis=1)
    return np.asarray(total)[:, 0]


def predict(draws: Draws, rows: Any, effects: str, at_sd: Mapping[str, float], ci_prob: float) -> pd.DataFrame:
    if effects not in ("average", "zero"):
        raise ModelError(f"effects must be 'average' or 'zero', not {effects!r}.")
    moved = {
        variable.name: float(sds)
        for group, sds in at_sd.items()
        for variable in effects_of(draws.design, group)
        if variable.parameter in ("ability", "easiness")
    }
    (design, frame), asked = completed(draws.design, rows), _Asked(effects == "average", moved)
    if lost := moved.keys() - {term.variable for term in design.terms}:
        raise ModelError(f"The rows state their ability, so at_sd= cannot move {listing(lost)}.")
    cell, examples = combine([pd.factorize(frame[name])[0] for name in frame], len(frame))
    cells, at_most = frame.iloc[examples], max(_MANY // len(examples), _MIN_DRAWS)
    if design.latent.has_fixed_persons and STATED_ABILITY not in frame and cells["person"].hasnans:
        raise DataError("With fixed persons there is no population to average over, so the rows need fitted persons.")
    if cells["person"].notna().any():
        joint = replace(Joint.of(draws, at_most), design=design)
    else:
        # Nobody is known, so nobody's effects need be drawn.
        values = draws.flat(at_most)
        zeros = {e.name: np.broadcast_to(0.0, (count(values), 1, e.size)) for e in design.latent.effects}
        joint = Joint(design, values | zeros, np.zeros(0), np.ones((count(values), 1, 1)))

    is_binary, width = all(family.categories == "binary" for family in design.items.families), design.categories.max()
    parts = []
    for chunk in with_progress(slices(len(cells), len(joint) * design.classes * width), "Predicting"):
        chances = _probabilities(joint, cells.iloc[chunk], asked)
        parts.append(describe(chances[..., 1] if is_binary else chances.reshape(len(chances), -1), ci_prob))
    table = pd.concat(parts)
    if is_binary:
        return labelled(table.iloc[cell].set_axis(frame.index), ci_prob)
    by_item = [scale.labels for scale in design.data.scales]
    by_item.append(max(by_item, key=len))  # for an unseen item
    of_row = [by_item[at] for at in positions(design.data.items, frame["item"])]
    row = np.repeat(np.arange(len(frame)), list(map(len, of_row)))
    category = np.concatenate([np.arange(len(labels)) for labels in of_row])
    index = [frame.index.to_flat_index()[row], [label for labels in of_row for label in labels]]
    index = pd.MultiIndex.from_arrays(index, names=[frame.index.name, "category"])
    return labelled(table.iloc[cell[row] * width + category].set_axis(index), ci_prob)
