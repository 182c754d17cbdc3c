"""Each item's likelihood along a ladder of values of one asymptote, with its easiness and slope at their best.

The persons are summed up by what the other items say of them, so an item's likelihood is that of a few dozen groups.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesirt.families.arrays import NUMPY
from bayesirt.families.base import Parameter
from bayesirt.model.items import ItemBlock
from bayesirt.model.values import slices
from bayesirt.sampling.whitening.asymptotes import quantile as columns

_N_NODES = 40  # each is also the centre of a group of persons
_FARTHEST_RUNG, _RUNG_SPACING = 10.0, 0.25  # on the logit scale
_STEPS_A_RUNG, _FIRST_STEPS = 4, 20
_LONGEST_STEP = 0.7
_DIFFERENCE = 1e-5
_WALL = 10.0  # in log-likelihood


class Answers(NamedTuple):
    """Some right-or-wrong responses, each with the posterior of the ability behind it."""

    item: np.ndarray
    score: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


class Reference(NamedTuple):
    """One predictor of some items at the mode: its value, and its population's mean and SD."""

    value: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


def rungs_of(asymptote: Parameter) -> np.ndarray:
    """The ladder, which starts where the asymptote is as good as absent."""
    rungs = _RUNG_SPACING * np.arange(columns.N_RUNGS) - _FARTHEST_RUNG
    return -rungs if asymptote.absent else rungs


def _log_probabilities(block: ItemBlock, values: dict[str, np.ndarray], ability: np.ndarray) -> list[np.ndarray]:
    """Of a wrong and a right answer, ``[row, ability]``."""
    return block.family.log_probabilities(block.item(NUMPY, lambda name: values[name][:, None]), ability)


@dataclass(frozen=True)
class Groups:
    """For each item, its persons in groups of like ability."""

    block: ItemBlock
    reference: dict[str, Reference]
    nodes: np.ndarray
    weights: np.ndarray  # [item, group, node]
    n_wrong: np.ndarray  # [item, group]
    n_right: np.ndarray

    @classmethod
    def of(cls, block: ItemBlock, reference: dict[str, Reference], answers: Answers) -> "Groups":
        mean, variance = _without_own_answer(block, reference, answers)
        reach = 3 * np.sqrt(variance.mean()) + 1e-3
        nodes, spacing = np.linspace(mean.min() - reach, mean.max() + reach, _N_NODES, retstep=True)
        shape = len(reference["easiness"].value), _N_NODES
        group = answers.item * _N_NODES + np.rint((mean - nodes[0]) / spacing).astype(int)
        size, n_right, first, second = (
            np.bincount(group, values, np.prod(shape)).reshape(shape)
            for values in (None, answers.score, mean, variance + mean**2)
        )
        centre = first / np.maximum(size, 1)
        spread = np.maximum(second / np.maximum(size, 1) - centre**2, spacing**2 / 4)
        weights = special.softmax(-0.5 * (nodes - centre[..., None]) ** 2 / spread[..., None], axis=-1)
        return cls(block, reference, nodes, weights, size - n_right, n_right)

    def _chances(self, values: dict[str, np.ndarray]) -> np.ndarray:
        """Of a right answer, ``[item, group]``."""
        at_nodes = np.exp(_log_probabilities(self.block, values, self.nodes)[1])
        return np.clip((self.weights @ at_nodes[..., None])[..., 0], 1e-12, 1 - 1e-12)

    def ladder(self, asymptote: Parameter) -> np.ndarray:
        """``[item, rung, column]``. Fisher scoring climbs from each rung's best values to the next one's."""
        names, values = ("easiness", "discrimination"), {name: its.value for name, its in self.reference.items()}
        best, prior_mean, prior_sd = (
            np.column_stack(parts) for parts in zip(*(self.reference[name] for name in names), strict=True)
        )
        prior_precision, size = np.eye(2) / prior_sd[..., None] ** 2, self.n_wrong + self.n_right
        found = np.empty((len(best), columns.N_RUNGS, columns.N_COLUMNS))
        for number, rung in enumerate(rungs_of(asymptote)):
            values[asymptote.name] = np.full(len(best), rung)
            for _ in range(_STEPS_A_RUNG if number else _FIRST_STEPS):
                values |= dict(zip(names, best.T, strict=True))
                chance, standard = self._chances(values), (best - prior_mean) / prior_sd
                moved = [self._chances(values | {name: values[name] + _DIFFERENCE}) for name in names]
                slopes, noise = (np.stack(moved, axis=1) - chance[:, None]) / _DIFFERENCE, chance * (1 - chance)
                information = (slopes * (size / noise)[:, None]) @ slopes.swapaxes(1, 2)
                # Where the prior keeps easiness off the curve's flat end, the likelihood bends as much as it pulls.
                information[:, 0, 0] += np.abs(standard[:, 0]) / prior_sd[:, 0]
                gradient = (slopes * ((self.n_right - size * chance) / noise)[:, None]).sum(
                    axis=-1
                ) - standard / prior_sd
                step = np.linalg.solve(information + prior_precision, gradient[..., None])[..., 0]
                step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
                best = best + step
            log_likelihood = (self.n_right * np.log(chance) + self.n_wrong * np.log1p(-chance)).sum(axis=1)
            log_volume = -0.5 * np.linalg.slogdet(information + prior_precision)[1]
            # A little of the prior keeps the logs finite where the answers say nothing.
            easiness_precision = information[:, 0, 0] + 0.01 * prior_precision[:, 0, 0]
            follows = -information[:, 0, 1] / easiness_precision
            slope_precision = information[:, 1, 1] - follows**2 * easiness_precision + 0.01 * prior_precision[:, 1, 1]
            row = found[:, number]
            row[:, columns.EVIDENCE] = log_likelihood - 0.5 * (standard**2).sum(axis=1) + log_volume
            row[:, columns.EASINESS], row[:, columns.SLOPE] = best.T
            row[:, columns.LOG_EASINESS_PRECISION] = np.log(easiness_precision)
            row[:, columns.LOG_SLOPE_PRECISION] = np.log(slope_precision)
            row[:, columns.EASINESS_BY_SLOPE] = follows
        found[..., columns.EVIDENCE] = _walled(found[..., columns.EVIDENCE])
        return found


def _walled(evidence: np.ndarray) -> np.ndarray:
    """The evidence, made to fall ever faster once it is well past its peak, so that it cannot rise off the ladder."""
    is_past = np.logical_or.accumulate(evidence < np.maximum.accumulate(evidence, axis=1) - _WALL, axis=1)[:, 1:]
    rises = np.diff(evidence, axis=1)
    rises = np.where(is_past, np.minimum.accumulate(np.where(is_past, rises, 0), axis=1), rises)
    return np.cumsum(np.column_stack([evidence[:, 0], rises]), axis=1)


def _without_own_answer(
    block: ItemBlock, reference: dict[str, Reference], answers: Answers
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the ability behind each answer, given only the person's other answers."""
    standard, weights = special.roots_hermitenorm(5)
    mean, variance = np.empty(len(answers.item)), np.empty(len(answers.item))
    for rows in slices(len(mean), len(standard)):
        ability = answers.mean[rows, None] + np.sqrt(answers.variance[rows, None]) * standard
        values = {name: its.value[answers.item[rows]] for name, its in reference.items()}
        wrong, right = _log_probabilities(block, values, ability)
        undone = special.softmax(np.log(weights) - np.where(answers.score[rows, None], right, wrong), axis=1)
        mean[rows] = (undone * ability).sum(axis=1)
        variance[rows] = (undone * (ability - mean[rows, None]) ** 2).sum(axis=1)
    return mean, variance
