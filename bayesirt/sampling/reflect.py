"""Undoing reflection. Where slopes may be negative, a trait can be turned round along with them, to the same effect.

Such a turn is made only where it leaves the prior as it is too, so the turned draws are of the same posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesirt.families.base import DISCRIMINATION
from bayesirt.formula.terms import one_hot
from bayesirt.model.design import Design
from bayesirt.model.predictors import trait_slopes
from bayesirt.model.values import Values, count, slices, taken
from bayesirt.model.variables import Coefficients

_REFERENCE_DRAWS = 200
_CLEAR = 0.95  # the share of draws in which a slope must have one sign, for it to count towards the trait's direction


@dataclass(frozen=True)
class Mirror:
    """All that must change its sign together."""

    traits: np.ndarray  # [class, trait]
    elements: dict[str, np.ndarray]  # [class, element], for each variable and correlation


def _reads(design: Design) -> Iterator[tuple[str, sparse.csr_array]]:
    """Variables that turn with a trait, and which of their elements each trait reads, ``[trait, element]``."""
    latent, is_single = design.latent, design.item_trait_counts == 1
    contrasts = [name for name, series in design.items.series.items() if series.follows == DISCRIMINATION.name]
    slopes = [DISCRIMINATION.name, *(latent.loadings.predictors if latent.loadings else ())]
    for number, layer in enumerate(design.layers):
        for name in ["ability", "residual", slopes[number], *contrasts * (number == 0)]:
            predictor = design.predictors[name]
            # An item on several traits sees their weighted sum, which a turn leaves alone, and so its contrasts too.
            data = layer.data.responses(is_single[design.data.item]) if name in contrasts else layer.data
            frame, _ = data.cells(predictor.columns.union(latent.trait_columns))
            trait = np.zeros(len(frame), int) if latent.traits is None else latent.scales[latent.traits.codes(frame)]
            of_trait = one_hot(trait, latent.n_traits).T
            for operator in replace(predictor, errors={}).at(frame).operators if len(frame) else ():
                yield (
                    operator.variable,
                    of_trait @ abs(operator.matrix) + of_trait @ operator.rows @ abs(operator.means),
                )


def mirrors(design: Design) -> list[Mirror]:
    """Traits that share a parameter turn together. None turns if a prior or a given slope says which way is up."""
    if not design.items.has_signed_slopes:
        return []
    shapes = {"": (design.classes, design.latent.n_traits)}
    shapes |= {name: (design.copies(variable), variable.size) for name, variable in design.variables.items()}
    starts = np.cumsum([1, *map(np.prod, shapes.values())])  # the first node stands for all that cannot turn
    nodes = {
        name: start + np.arange(np.prod(shape)).reshape(shape)
        for (name, shape), start in zip(shapes.items(), starts, strict=False)
    }
    ties = []
    for name, reads in _reads(design):
        trait, element = reads.nonzero()
        ties.append((nodes[""][:, trait], nodes[name][:, element]))
    if (known := design.predictors[DISCRIMINATION.name].known) is not None:
        ties.append((nodes[""][:, design.item_traits[design.data.items.isin(known.index)]], 0))
    for variable in design.variables.values():
        its, block = nodes[variable.name], design.block_of(variable.name)
        if variable.classes == "contrast":
            ties.append((its, its[0]))
        if isinstance(variable, Coefficients):
            ties.append(tuple(its[:, side] for side in variable.basis.nonzero()))
            ties += [(its[:, group.at[group.location != 0]], 0) for group in variable.prior_groups]
        elif block is not None and block.correlation is not None:
            ties.append((its.reshape(-1, variable.width), its[0, : variable.width]))
    ends = np.hstack([np.reshape(np.broadcast_arrays(*tie), (2, -1)) for tie in ties])
    part = connected_components(sparse.coo_array((np.ones(ends.shape[1]), ends), (starts[-1],) * 2), directed=False)[1]

    found = []
    for number in np.setdiff1d(part[nodes[""][:, np.unique(design.latent.scales)]], part[0]):
        elements = {name: part[its] == number for name, its in nodes.items()}
        for block in (block for block in design.effect_blocks if block.correlation is not None):
            terms = np.concatenate([elements[member.name][0, : member.width] for member in block.members])
            elements[block.cor_name] = np.not_equal.outer(terms, terms)[np.tril_indices(block.width, -1)][None]
        found.append(Mirror(elements.pop(""), {name: its for name, its in elements.items() if its.any()}))
    return found


def _signs(slopes: np.ndarray) -> np.ndarray:
    """For each draw of ``[sample, slope]``, the sign that makes it like the others, and most clear slopes positive.

    With as many of each sign, the first of them is made positive.
    """
    reference = np.linalg.svd(slopes[:: -(-len(slopes) // _REFERENCE_DRAWS)], full_matrices=False).Vh[0]
    signs = np.where(slopes @ reference < 0, -1.0, 1.0)
    positive = (signs[:, None] * slopes > 0).mean(axis=0)
    votes = np.sign(positive - 0.5)[np.maximum(positive, 1 - positive) >= _CLEAR]
    return signs * np.sign(votes.sum() or (votes[0] if len(votes) else reference.sum()) or 1.0)


def turns(design: Design, values: Values) -> Iterator[tuple[Mirror, np.ndarray]]:
    """Each mirror, with the sign that puts each of the flattened draws upright."""
    width = design.classes * design.trait_pattern.size
    for mirror in mirrors(design):
        marked = mirror.traits[:, None] & design.trait_pattern
        parts = (trait_slopes(design, taken(values, part))[:, marked] for part in slices(count(values), width))
        yield mirror, _signs(np.concatenate(list(parts)))


def upright(design: Design, values: Values) -> dict[str, np.ndarray]:
    """Values ``[chain, draw, class, element]`` in which each trait points the way of most of its items."""
    found, lead = dict(values), next(iter(values.values())).shape[:2] if values else ()
    flat = (
        {name: value.reshape(-1, *value.shape[2:]) for name, value in values.items()}
        if design.items.has_signed_slopes
        else {}
    )
    for mirror, signs in turns(design, flat):
        for name in mirror.elements.keys() & found.keys():
            found[name] = found[name] * np.where(mirror.elements[name], signs.reshape(*lead, 1, 1), 1.0)
    return found
