"""The items' slopes on their traits, standardised as in factor analysis, and what follows from those."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesirt.formula.terms import one_hot
from bayesirt.model import naming
from bayesirt.model.design import Design
from bayesirt.model.predictors import discrimination_from, item_predictors, trait_slopes
from bayesirt.model.values import CHUNK, Values, of_class
from bayesirt.results.draws import Draws
from bayesirt.results.nuisance import Nuisance
from bayesirt.results.persons import trait_covariance
from bayesirt.results.scoring import require_population
from bayesirt.results.summaries import describe, labelled

# The variance of the normal that is most like the logistic, which mirt standardises with too.
_UNIQUE = 1.702**2
_MIN_DRAWS = 400


@dataclass(frozen=True)
class _Factors:
    """One class's items as continuous measurements: ``slopes @ traits``, other effects of the person, and noise."""

    discriminations: np.ndarray  # [sample, item, trait]
    slopes: np.ndarray  # the same, with what the other effects add by correlating with ability
    covariance: np.ndarray  # [sample, trait, trait]
    others: list[np.ndarray]  # for each block of other effects, [sample, item, term]
    levels: list[np.ndarray]  # and each item's level in it

    @classmethod
    def of(cls, design: Design, values: Values, covariance: np.ndarray) -> "_Factors":
        slopes, linear = trait_slopes(design, values)[:, 0], item_predictors(design, values)["discrimination"]
        linear = np.broadcast_to(linear, (len(slopes), 1, slopes.shape[1]))[:, 0]
        if (nuisance := Nuisance.of(design, values, linear, with_traits=False)) is None:
            return cls(slopes, slopes, covariance, [], [])
        others = [factor * discrimination_from(design, linear)[..., None] for factor in nuisance.factors]
        return cls(slopes, slopes * nuisance.slope[..., None], covariance, others, nuisance.levels)

    @cached_property
    def common(self) -> np.ndarray:
        """The variance of each item that is not noise, ``[sample, item]``."""
        return ((self.slopes @ self.covariance) * self.slopes).sum(axis=-1) + sum(
            (its**2).sum(axis=-1) for its in self.others
        )

    @property
    def sds(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.covariance, 0, 1, 2))

    @property
    def loadings(self) -> np.ndarray:
        return self.slopes * self.sds[:, None] / np.sqrt(self.common + _UNIQUE)[..., None]

    def signs(self, is_counted: np.ndarray) -> np.ndarray:
        """Which way to score some items so that they go together: as on their first principal component."""
        standard = (self.slopes / np.sqrt(self.common + _UNIQUE)[..., None]).mean(axis=0) * is_counted[:, None]
        on_independent = standard @ np.linalg.cholesky(self.covariance.mean(axis=0))
        return np.sign(np.linalg.svd(on_independent, full_matrices=False).U[:, 0]) * is_counted

    def shares(self, trait: int, signs: np.ndarray) -> dict[str, np.ndarray]:
        """For the sum of the standardised items, each times its sign, which is 0 if it is left out."""
        weights = signs / np.sqrt(self.common + _UNIQUE)
        by_item = weights * (self.slopes @ self.covariance[..., [trait]])[..., 0] / self.sds[:, [trait]]
        of_sum = weights[:, None] @ self.slopes
        common = (of_sum @ self.covariance @ of_sum.mT)[:, 0, 0]
        for loadings, level in zip(self.others, self.levels, strict=True):
            common += ((one_hot(level, level.max() + 1).T.toarray() @ (weights[..., None] * loadings)) ** 2).sum(
                axis=(1, 2)
            )
        total = common + _UNIQUE * (weights**2).sum(axis=1)
        return {
            "omega": common / total,
            "omega_hierarchical": by_item.sum(axis=1) ** 2 / total,
            "ecv": (by_item**2).sum(axis=1) / (weights**2 * self.common).sum(axis=1),
        }


def _by_class(draws: Draws) -> list[_Factors]:
    design = draws.design
    require_population(design, "standardise its slopes")
    values = draws.flat(max(CHUNK // design.trait_pattern.size, _MIN_DRAWS))
    covariance = trait_covariance(design, values)
    return [_Factors.of(design, of_class(values, k), covariance[:, k]) for k in range(design.classes)]


def _trait_names(design: Design) -> pd.Index:
    return pd.Index(["ability"] if design.latent.traits is None else design.latent.traits.levels, name="trait")


def _stacked(tables: list[pd.DataFrame], ci_prob: float) -> pd.DataFrame:
    """Each row in each class."""
    if len(tables) == 1:
        return labelled(tables[0], ci_prob)
    marked = [
        table.assign(**{naming.CLASS: k + 1}).set_index(naming.CLASS, append=True) for k, table in enumerate(tables)
    ]
    return labelled(
        pd.concat(marked).iloc[np.arange(len(tables) * len(tables[0])).reshape(len(tables), -1).T.ravel()], ci_prob
    )


def loadings(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design, pattern, tables = draws.design, draws.design.trait_pattern, []
    item, trait = np.nonzero(pattern)
    index = pd.MultiIndex.from_arrays([design.data.items[item], _trait_names(design)[trait]], names=["item", "trait"])
    for factors in _by_class(draws):
        slopes = factors.discriminations[:, pattern]
        table = describe(slopes, ci_prob, "discrimination").join(
            describe(factors.loadings[:, pattern], ci_prob, "loading")
        )
        if design.items.has_signed_slopes:
            table["p_negative"] = (slopes < 0).mean(axis=0)
        tables.append(table.set_axis(index))
    return _stacked(tables, ci_prob)


def omega(draws: Draws, ci_prob: float) -> pd.DataFrame:
    design, pattern, tables = draws.design, draws.design.trait_pattern, []
    traits = np.flatnonzero(pattern.any(axis=0)).tolist()
    for factors in _by_class(draws):
        signs = [factors.signs(its) if design.items.has_signed_slopes else 1.0 * its for its in pattern.T]
        rows = [factors.shares(trait, signs[trait]) for trait in traits]
        names = list(rows[0]) if design.latent.loadings is not None or factors.others else ["omega"]
        table = pd.concat(
            [describe(np.column_stack([row[name] for row in rows]), ci_prob, name) for name in names], axis=1
        )
        tables.append(table.assign(n_items=pattern.sum(axis=0)[traits]).set_axis(_trait_names(design)[traits]))
    return _stacked(tables, ci_prob)
