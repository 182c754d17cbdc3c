"""What one gradient will cost under each rule, for a model in which a person has one effect.

The figures are nanoseconds on one machine, and right to within about half. Only their ratios matter.
"""

from typing import NamedTuple

import numpy as np

from bayesirt.marginal.cells import sufficient_score
from bayesirt.marginal.fast.shortcuts import NO_SCORE, RAW_SCORE
from bayesirt.marginal.fast.tiles import PERSONS
from bayesirt.model.design import Design

_FIXED, PER_PARAMETER = 20_000, 60  # outside the likelihood
# At each node of the grid: a row with a sufficient score, any other row, and a response.
_LOGISTIC_ROW, _ROW, _SUM = 6.5, 12, 0.06
_OWN_RESPONSE, _OWN_CATEGORY, _OWN_ROW = 6, 5, 120  # on four nodes
_RASCH_RESPONSE = 1
_FULL = 0.9  # the share of its cells that a table needs for that, since it takes unbroken runs of persons


class Costs(NamedTuple):
    shared_grid: float
    own_nodes: float
    sampled: float  # infinite but for the Rasch model, since own nodes cost about the same and mix better


def costs_of(design: Design, n_cells: int) -> Costs:
    """With so many item cells."""
    data, categories, score = design.data, design.item_categories.mean(), sufficient_score(design)
    n_persons = len(data.persons)
    fixed = _FIXED + PER_PARAMETER * len(data.items) * (len(design.item_predictor_names))
    # The nodes are about a posterior SD apart, and an ordinary item has an information of a fifth, or more with steps.
    n_nodes = 16 * np.ceil(np.sqrt(1 + 0.2 * data.counts("person").max() * np.sqrt(categories - 1)) / 2)
    of_cell = _ROW * categories if score == NO_SCORE else _LOGISTIC_ROW
    on_grid = n_nodes * (n_cells * of_cell + len(data) * _SUM * (score == NO_SCORE))
    n_padded = len(data) * np.ceil(n_persons / PERSONS) * PERSONS / n_persons
    on_own = n_padded * (_OWN_RESPONSE + _OWN_CATEGORY * categories) + len(data.items) * categories * _OWN_ROW
    is_quick = score == RAW_SCORE and len(data) > _FULL * n_persons * len(data.items)
    return Costs(
        fixed + design.classes * on_grid,
        fixed + design.classes * on_own * (4 if design.items.asymptotes else 1),
        fixed + _RASCH_RESPONSE * len(data) + PER_PARAMETER * n_persons if is_quick else np.inf,
    )
