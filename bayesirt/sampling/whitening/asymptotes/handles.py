"""Which items the curved map can take, and its constants for them."""

from typing import NamedTuple

import numpy as np
from scipy import interpolate, sparse, special

from bayesirt.families.base import DISCRIMINATION, EASINESS
from bayesirt.marginal.fast.tables import Sparse
from bayesirt.marginal.persons import integrate_persons
from bayesirt.model.predictors import Gathered, at_items, trait_weights
from bayesirt.sampling.whitening.asymptotes.ladders import Answers, Groups, Reference, rungs_of
from bayesirt.sampling.whitening.asymptotes.map import HANDLE, NONE, Curves
from bayesirt.sampling.whitening.asymptotes.quantile import EVIDENCE, N_COLUMNS, N_POWERS, N_RUNGS
from bayesirt.sampling.whitening.mode import Block, Surface

_PINNED_SD = 1e-3  # of a slope that an item cannot move on its own
_WIDER = 0.4  # logits
_LADDER_SIZE = N_COLUMNS * (N_RUNGS - 1) * N_POWERS


class _Moved(NamedTuple):
    """One parameter of all the items: its handles, the rest of its predictor, and its value at the mode."""

    handles: np.ndarray
    others: sparse.csr_array
    value: np.ndarray

    @property
    def has_handle(self) -> np.ndarray:
        return self.handles["position"] != NONE

    @property
    def is_estimated(self) -> np.ndarray:
        return self.has_handle | (np.diff(self.others.indptr) > 0)

    def reference(self, items: np.ndarray) -> Reference:
        return Reference(self.value[items], self.handles["reference_mean"][items], self.handles["reference_sd"][items])


def _moved(surface: Surface, blocks: list[Block], name: str) -> _Moved:
    """An item's handle is a position that moves just that item, one for one. The largest block's is preferred."""
    vector, design = surface.rule.vector, surface.rule.design
    linear, x = at_items(design.predictors[name], design.data), surface.x[: vector.n_parameters]
    matrix = sparse.csc_array((len(linear.offset), len(x)))
    if linear.operators:
        to_natural, to_predictor, _ = vector.maps([(0, linear)])
        matrix = sparse.csc_array((to_predictor @ to_natural)[:, : len(x)])
        matrix.eliminate_zeros()
    handles = np.zeros(len(linear.offset), HANDLE)
    handles["position"], handles["sd_at"], handles["ladder"], handles["reference_sd"] = NONE, NONE, NONE, _PINNED_SD
    for block in sorted(blocks, key=lambda block: len(block.index)):
        single = block.index[np.diff(matrix.indptr)[block.index] == 1]
        single = single[np.isclose(matrix.data[matrix.indptr[single]], 1)]
        items = matrix.indices[matrix.indptr[single]]
        handles["position"][items], handles["sd_at"][items] = single, block.factor_row
        handles["prior_mean"][items], handles["reference_sd"][items] = (
            surface.prior_mean[single],
            surface.prior_sd[single],
        )
    others = sparse.csr_array(matrix @ sparse.diags_array(~np.isin(np.arange(len(x)), handles["position"]) * 1.0))
    others.eliminate_zeros()
    handles["offset"], handles["reference_mean"] = linear.offset, others @ x + linear.offset + handles["prior_mean"]
    return _Moved(handles, others, matrix @ x + linear.offset)


def _abilities(surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and variance, at the mode, of the ability behind each response."""
    design, values = surface.rule.design, surface.values
    data, personal = design.data, design.ability_columns
    parts = [integral for _, integral in integrate_persons(design, values)]
    shape, weights = (len(data.persons), design.latent.n_traits), trait_weights(design, values)
    weights = (
        np.eye(shape[1])[design.response_traits]
        if design.latent.loadings is None
        else weights.reshape(-1, shape[1])[data.item]
    )
    mean, variance = (
        np.concatenate([getattr(part, name)[0, 0] for part in parts]).reshape(shape)[data.person]
        for name in ("mean", "variance")
    )
    by_response = Gathered.over(design.without_persons("ability").only(lambda needs: not needs <= personal), data)
    return (weights * mean).sum(axis=1) + by_response.value(values).ravel(), (weights**2 * variance).sum(axis=1)


def _add_stand_in(handles: np.ndarray, items: np.ndarray, ladder: interpolate.CubicSpline) -> None:
    """The Gaussian that, in place of the evidence, gives the same posterior mean and SD.

    It is matched in a population wider than the reference, since it stays good for narrower ones but not for wider.
    """
    mean, precision = handles["reference_mean"][items, None], (handles["reference_sd"][items, None] + _WIDER) ** -2
    heights = np.linspace(0, N_RUNGS - 1, 25 * N_RUNGS)
    values = handles["first_rung"][items, None] + handles["rung_spacing"][items, None] * heights
    weights = special.softmax(ladder(heights)[..., EVIDENCE] - 0.5 * precision * (values - mean) ** 2, axis=1)
    centre = (weights * values).sum(axis=1, keepdims=True)
    variance = (weights * (values - centre) ** 2).sum(axis=1, keepdims=True) + (values[:, 1:2] - values[:, :1]) ** 2
    added = np.maximum(1 / variance - precision, 0)
    handles["stand_in_precision"][items] = added.ravel()
    handles["stand_in_pull"][items] = (centre * (precision + added) - precision * mean).ravel()


def curves_of(surface: Surface, blocks: list[Block]) -> Curves | None:
    """The map's constants, with handles in these blocks. None if no item with an asymptote has one for easiness."""
    design, asymptotes = surface.rule.design, surface.rule.design.items.asymptotes
    if not asymptotes or design.classes > 1 or not design.latent.has_population:
        return None
    if design.latent.loadings is not None and design.items.has_signed_slopes:
        return None  # an item's discrimination is then no one parameter's value
    names = [EASINESS.name, DISCRIMINATION.name, *(asymptote.name for asymptote in asymptotes)]
    free = [block for block in blocks if block.group is None or block.group.correlation is None]
    moved = {name: _moved(surface, free, name) for name in names}
    is_curved = moved[EASINESS.name].has_handle & np.any([moved[its.name].is_estimated for its in asymptotes], axis=0)
    if not is_curved.any():
        return None

    data, (mean, variance), splines = design.data, _abilities(surface), list[np.ndarray]()
    for number in np.unique(design.item_blocks[is_curved]):
        block, items = design.items.blocks[number], np.flatnonzero(is_curved & (design.item_blocks == number))
        rows = np.flatnonzero(np.isin(data.item, items))
        answers = Answers(np.searchsorted(items, data.item[rows]), data.score[rows], mean[rows], variance[rows])
        groups = Groups.of(block, {name: moved[name].reference(items) for name in block.predictors}, answers)
        has_ladder = np.zeros(len(items), dtype=bool)
        for asymptote in (asymptote for asymptote in asymptotes if asymptote.name in block.parameters):
            handles, rungs = moved[asymptote.name].handles, rungs_of(asymptote)
            handles["first_rung"], handles["rung_spacing"] = rungs[0], rungs[1] - rungs[0]
            starts = _LADDER_SIZE * (sum(map(len, splines)) + np.arange(len(items)))
            handles["ladder"][items] = np.where(moved[asymptote.name].is_estimated[items], starts, NONE)
            ladder = interpolate.CubicSpline(np.arange(N_RUNGS), groups.ladder(asymptote), axis=1, bc_type="natural")
            _add_stand_in(handles, items, ladder)
            # An item's second ladder adds only how far it departs from the mode, which the first one passes through.
            heights = np.clip((moved[asymptote.name].value[items] - rungs[0]) / (rungs[1] - rungs[0]), 0, N_RUNGS - 1)
            at_mode = np.array([ladder(height)[item] for item, height in enumerate(heights)]) * has_ladder[:, None]
            splines.append(ladder.c.transpose(2, 3, 1, 0).copy())  # [item, column, rung, power], the constant last
            splines[-1][..., -1] -= at_mode[..., None]
            has_ladder |= handles["ladder"][items] != NONE

    curved = np.flatnonzero(is_curved)
    item_by_item = (curved[:, None] + len(is_curved) * np.arange(len(names))).ravel()
    others = sparse.csr_array(sparse.vstack([its.others for its in moved.values()]))[item_by_item]
    return Curves(
        np.concatenate([its.handles for its in moved.values()])[item_by_item],
        len(names),
        Sparse(others.indptr, others.indices, others.data),
        np.concatenate(splines).ravel(),
    )
