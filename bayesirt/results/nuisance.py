"""A person's effects other than ability, such as those of testlets, which blur what the items say of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from bayesirt.data.labels import combine, first_rows
from bayesirt.formula.terms import one_hot
from bayesirt.model.design import Design
from bayesirt.model.latent import RESIDUAL
from bayesirt.model.predictors import discrimination_from, trait_weights
from bayesirt.model.values import Values, count, slices

_EFFECTS = np.linspace(-5, 5, 101)  # in SDs
_PATTERNS = 4096
_STEP = 1e-4


@dataclass(frozen=True)
class Nuisance:
    """An item sees ``slope * ability + loadings @ normals`` of a person."""

    slope: np.ndarray  # [sample, item]; it is 1 unless an effect correlates with ability
    factors: list[np.ndarray]  # for each block of effects, [sample, item, term]
    levels: list[np.ndarray]  # for each block, the level of each item

    @classmethod
    def of(
        cls, design: Design, values: Values, log_discrimination: np.ndarray, with_traits: bool = True
    ) -> "Nuisance | None":
        """As for the first response to each item of those who answered most. None if there are no such effects.

        The values are those of one class. Ability is the item's main trait, and `with_traits` counts its others in.
        """
        data, slope = design.data, np.ones((count(values), len(design.data.items)))
        order = np.argsort(-data.counts("person")[data.person], kind="stable")
        rows, factors, levels = order[first_rows(data.item[order], len(data.items))], [], []
        for effects in (its for its in design.latent.effects if its.parameter in ("ability", "easiness")):
            has_others = effects.width > 1 and effects.labels[0] == "Intercept" and design.latent.traits is None
            if effects.name == RESIDUAL and not has_others:
                continue
            term, block = design.term_of(effects.name), design.block_of(effects.name)
            if any(its.variable == effects.name for its in design.further_person_terms):
                continue  # it is part of the ability reported
            assert block is not None
            assert term.grouping is not None
            frame, factor = data.rows(term.columns | {"item"}, rows), block.factor(values)[:, 0]
            loadings = (
                term.slopes(frame).toarray() * design.predictors[effects.parameter].is_free(frame)[:, None] @ factor
            )
            if effects.name == RESIDUAL:
                slope, loadings = loadings[..., 0] / factor[:, :1, 0], loadings[..., 1:]
            if effects.parameter == "easiness":
                loadings = loadings / discrimination_from(design, log_discrimination)[..., None]
            within = [frame[name] for name in term.grouping.columns if name not in design.person_columns]
            factors.append(np.broadcast_to(loadings, (*slope.shape, loadings.shape[-1])))
            levels.append(combine(within, len(frame))[0])
        if with_traits and design.latent.loadings is not None:
            factor = design.person_blocks[0].factor(values)[:, 0]
            seen, main = (
                (trait_weights(design, values) + np.zeros((len(slope), 1, 1, 1)))[:, 0] @ factor,
                factor[:, design.item_traits],
            )
            slope = (seen * main).sum(axis=-1) / (main**2).sum(axis=-1)
            factors.append(seen - slope[..., None] * main)
            levels.append(np.zeros(len(data.items), dtype=int))
        return cls(slope, factors, levels) if factors else None

    @cached_property
    def sd(self) -> np.ndarray:
        """``[sample, item]``."""
        return np.sqrt(np.sum([(factor**2).sum(axis=-1) for factor in self.factors], axis=0))

    def clusters(self, items: np.ndarray) -> list[np.ndarray] | None:
        """Some items, split into independent sets that each share one effect. None if an item has more."""
        is_read = np.abs(self.factors[0][:, items]).max(axis=0) > 1e-9
        if len(self.factors) > 1 or is_read.sum(axis=1).max() > 1:
            return None
        cluster = combine([self.levels[0][items], *is_read.T], len(items))[0]
        return [items[cluster == number] for number in range(cluster.max() + 1)]

    def information(self, items: np.ndarray, by_item: np.ndarray) -> np.ndarray:
        """``[sample, ability]``, from what each item says of what it sees, ``[sample, ability, item]``.

        Each item is taken as a normal measurement with that precision, and the effects are integrated out. So a testlet
        whose effect has the variance v gives ``1 / (v + 1 / total)``, and never more than ``1 / v``.
        """
        places = [np.unique(level[items], return_inverse=True)[1] for level in self.levels]
        members = [one_hot(place, int(place.max()) + 1).toarray() for place in places]
        width = sum(its.shape[1] * factor.shape[-1] for its, factor in zip(members, self.factors, strict=True))
        found = np.empty(by_item.shape[:2])
        for part in slices(len(found), by_item.shape[1] * max(len(items), width) * width):
            blocks = zip(members, self.factors, strict=True)
            loadings = np.concatenate(
                [
                    np.einsum("il,sit->silt", its, factor[part, items]).reshape(*by_item[part, 0].shape, -1)
                    for its, factor in blocks
                ],
                axis=-1,
            )[:, None]
            slope = self.slope[part, items][:, None]
            precision = np.eye(width) + loadings.mT @ (by_item[part, ..., None] * loadings)
            confounded = loadings.mT @ (by_item[part] * slope)[..., None]
            lost = confounded.mT @ np.linalg.solve(precision, confounded)
            found[part] = (by_item[part] * slope**2).sum(axis=-1) - lost[..., 0, 0]
        return found


def marginal_information(
    log_probabilities: Callable[[float, np.ndarray], np.ndarray], n_items: int, abilities: np.ndarray
) -> np.ndarray:
    """Fisher's information with one normal effect integrated out: the mean squared score of evenly spread patterns.

    `log_probabilities` gives ``[effect, item, category]`` at an ability and at some values of the effect.
    """
    uniforms, found = qmc.Sobol(1 + n_items, seed=0).random(_PATTERNS), []
    for ability in abilities:
        running = np.cumsum(np.exp(log_probabilities(ability, special.ndtri(uniforms[:, 0]))), axis=-1)
        answers = (running[..., :-1] < uniforms[:, 1:, None]).sum(axis=-1)
        pattern, examples = combine(answers.T, _PATTERNS)
        chosen = np.eye(running.shape[-1])[answers[examples]].reshape(len(examples), -1)
        by_effect = (log_probabilities(ability + step, _EFFECTS).reshape(len(_EFFECTS), -1) for step in (_STEP, -_STEP))
        above, below = (special.logsumexp(chosen @ its.T - _EFFECTS**2 / 2, axis=1) for its in by_effect)
        found.append(np.mean(((above - below) / (2 * _STEP))[pattern] ** 2))
    return np.array(found)
