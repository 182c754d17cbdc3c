"""The rule that integrates several effects of each person on a few nodes of their own, and chooses how many."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesirt.marginal import points, shared_grid
from bayesirt.marginal.cells import linear_map
from bayesirt.marginal.fast import own_nodes
from bayesirt.marginal.fast.boundary import pack
from bayesirt.marginal.fast.own_nodes import OnOwnNodes
from bayesirt.marginal.fast.tiles import PERSONS, Points, StandIns
from bayesirt.marginal.rule import Rule, error_sd
from bayesirt.marginal.tiling import Tiling
from bayesirt.marginal.vector import Vector
from bayesirt.model.design import Design

MAX_ERROR = 0.1
_PLANNED_ERROR = 0.06  # at the draws that choose the nodes, since those that check them may reach further
_CLEAR_ERROR = 0.02  # at rough draws; that at real ones has been up to 4 times as large
_ROUGH_DRAWS = 24
_MIN_CHECKED, _MAX_CHECKED = 40, 120  # draws
_NUMBERS_OF_NODES = (4, 6, 8, 10, 12, 14, 16, 20, 24, 32, 40, 48, 64, 96, 128, 256, 512, 1024)
_SEARCH_NODES = 16
# An asymptote leaves a posterior with a tail as wide as the population's. The nodes reach it if such items count less.
_PLATEAU_WEIGHT = 0.6
# Sampling the persons costs about as much as this many nodes, for as many effective draws. More are affordable while
# they take under some 2 ms, and in a mixture, whose persons cannot be sampled.
_BREAK_EVEN_NODES, _CHEAP_TERMS = 128, 4_000_000
_FINER, _FINEST = 8, 4096  # times as many nodes for the check; and how many give the gradient at the mode


def first_constants(tiling: Tiling, vector: Vector | None, its_points: Points) -> OnOwnNodes:
    """With stand-ins that say nothing, so that the nodes lie as the population does."""
    classes = range(tiling.design.classes)
    linear = linear_map(vector, [(k, linear) for k in classes for linear in tiling.linears])
    nothing = np.zeros(len(classes) * len(tiling.tiles.records), np.float32)
    return OnOwnNodes(linear, tiling.layout, tiling.tiles, StandIns(*[nothing] * 4), its_points, np.zeros(0), 0.0)


def adapted(constants: OnOwnNodes, inputs: np.ndarray, is_afresh: bool) -> OnOwnNodes:
    """With the stand-ins fitted at these inputs."""
    stand_ins = StandIns(*(part.copy() for part in constants.stand_ins))
    own_nodes.adapt(inputs, pack(constants), 10 if is_afresh else 3, 4, stand_ins)
    forms, factors = constants.tiles.forms.forms, constants.tiles.forms.factors
    has_plateau = np.array([(factors["power"][its["first_factor"] : its["stop_factor"]] > 0).any() for its in forms])
    weight = np.where(has_plateau, _PLATEAU_WEIGHT, 1)[constants.tiles.columns["form"], None]
    for part in (stand_ins.pull, stand_ins.bend):
        part.reshape(len(inputs), -1, PERSONS)[...] *= weight
    return constants._replace(stand_ins=stand_ins)


class _Tangent(NamedTuple):
    """A log-likelihood at some inputs, and its gradient by them."""

    inputs: np.ndarray
    value: float
    gradient: np.ndarray


@dataclass(frozen=True, eq=False)
class OwnNodes(Rule):
    """Each person's effects, and their class, are integrated out."""

    kernel = own_nodes.LOG_LIKELIHOOD
    constants: OnOwnNodes
    n_terms: int  # as `Tiling` has them
    tangent: _Tangent | None = None  # of the finest rule, at the mode

    @classmethod
    def of(cls, design: Design) -> "OwnNodes":
        tiling, vector = Tiling.of(design), Vector(design, is_integrated=True)
        n_effects = tiling.tiles.max_slots
        first = points.turned_for_each(n_effects, max(_SEARCH_NODES, 2 * n_effects), len(tiling.slots))
        return cls(vector, first_constants(tiling, vector, first), tiling.n_terms, is_single=True)

    @property
    def n_nodes(self) -> int:
        return len(self.constants.points.log_weights)

    @property
    def description(self) -> str:
        return (
            f"each person is integrated out on {self.n_nodes} nodes of their own; the error of the whole "
            f"log-likelihood has an SD of {self.error:.3f}"
        )

    @property
    def is_clearly_accurate(self) -> bool:
        return self.error <= _CLEAR_ERROR * self._strictness

    @property
    def _strictness(self) -> float:
        """The factor on every bound. One effect is held to that of the shared grid, which these nodes may replace."""
        return shared_grid.MAX_ERROR / MAX_ERROR if self.constants.tiles.max_slots == 1 else 1.0

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        return own_nodes.inputs_at(own_nodes.linear_at(x, self.packed), self.packed)[0]

    def _tangent_at(self, inputs: np.ndarray) -> _Tangent:
        gradient = np.zeros(inputs.shape)
        return _Tangent(inputs, own_nodes.untilted(inputs, self.packed, gradient), gradient)

    def values(self, vectors: np.ndarray) -> np.ndarray:
        """Without the gradients, which take as long again."""
        tilt, inputs = self.constants.tilt, map(self._inputs, vectors)
        found = [own_nodes.untilted(its, self.packed, its[:0]) + tilt @ its.ravel()[: len(tilt)] for its in inputs]
        return np.array(found) + self.constants.level

    def near(self, x: np.ndarray) -> "OwnNodes":
        plain, is_afresh = replace(self, tangent=None).on(self.n_nodes), not self.constants.stand_ins.bend.any()
        return replace(plain, constants=adapted(plain.constants, plain._inputs(x), is_afresh))

    def on(self, n_nodes: int) -> "OwnNodes":
        """With so many nodes, and tilted to the tangent if there is one."""
        tiles = self.constants.tiles
        chosen = points.turned_for_each(tiles.max_slots, n_nodes, len(tiles.tiles))
        rule = replace(self, constants=self.constants._replace(points=chosen, tilt=np.zeros(0), level=0.0))
        if self.tangent is None:
            return rule
        ours = rule._tangent_at(self.tangent.inputs)
        tilt = (self.tangent.gradient - ours.gradient).ravel()
        level = self.tangent.value - ours.value - tilt @ ours.inputs.ravel()
        return replace(rule, constants=rule.constants._replace(tilt=tilt, level=level))

    def _centred(self, x: np.ndarray) -> "OwnNodes":
        rule = self.on(max(self.n_nodes, 2 * _SEARCH_NODES)).near(x)
        return replace(rule, tangent=rule.on(_FINEST)._tangent_at(rule._inputs(x)))

    def _fewest(self, vectors: np.ndarray, at_least: int = 0) -> "OwnNodes | None":
        """The first number of nodes that meets the planned error at these draws, or else the best that is allowed."""
        affordable = np.inf if self.design.classes > 1 else max(_BREAK_EVEN_NODES, _CHEAP_TERMS / self.n_terms)
        references, best = dict[int, np.ndarray](), None
        for n_nodes in _NUMBERS_OF_NODES:
            if at_least <= n_nodes <= affordable and n_nodes >= 2 * self.constants.tiles.max_slots:
                if (finer := _finer_than(n_nodes)) not in references:
                    references[finer] = self.on(finer).values(vectors)
                rule = self.on(n_nodes)
                if (error := error_sd(rule.values(vectors), references[finer])) <= _PLANNED_ERROR * self._strictness:
                    return replace(rule, error=error)
                if error <= (MAX_ERROR * self._strictness if best is None else best.error):
                    best = replace(rule, error=error)
        return best

    def prepared(self, mode: np.ndarray, draw: Callable[[int], np.ndarray]) -> "OwnNodes | None":
        rule = self._centred(mode)
        return rule._fewest(rule.plausible(draw, _ROUGH_DRAWS))

    def chosen_at(self, vectors: np.ndarray, at_least: int = 0) -> "OwnNodes | None":
        return self._centred(np.median(vectors, axis=0))._fewest(vectors, at_least)

    def draws_to_check(self, scales: np.ndarray) -> np.ndarray:
        """More for a small model, which can afford them, and whose error has the longer tails."""
        n_checked = np.clip(_CHEAP_TERMS // self.n_terms, _MIN_CHECKED, _MAX_CHECKED)
        return np.linspace(0, len(scales) - 1, n_checked).astype(int)

    def refined(self, vectors: np.ndarray) -> "OwnNodes | None":
        reference = self.on(_finer_than(self.n_nodes)).values(vectors)
        if (error := error_sd(self.values(vectors), reference)) <= MAX_ERROR * self._strictness:
            return replace(self, error=error)
        # Draws that have misled once may again, and another run costs more than twice the nodes do.
        return self.chosen_at(vectors, at_least=2 * self.n_nodes)


def _finer_than(n_nodes: int) -> int:
    return next(finer for finer in (256, 1024, 8192) if finer >= _FINER * n_nodes)
