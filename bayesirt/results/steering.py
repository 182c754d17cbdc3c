"""Whether answers decided which other items a person got, as in an adaptive test or under a rule for stopping.

Estimates stand up to that, and so do statistics of residuals. Those of raw scores do not: a replicate keeps each
person's items whatever it answers, while in the data the items give some answers away.
"""

import numpy as np
from scipy import sparse, special

from bayesirt.data.booklets import answered
from bayesirt.results.draws import Draws
from bayesirt.results.replicates import Replicates

STEERED = "the answers foretell which other items a person got, as in an adaptive test"
_DRAWS = 20
_LEVEL = 0.001  # for all pairs of items together
_MIN_CORRELATION = 0.1
_MIN_PERSONS = 10  # with the other item, and without it
_MAX_ITEMS = 300  # the most answered ones are looked at


def answers_steer(draws: Draws) -> bool:
    """Whether, among those who answered some item, its residual correlates with having answered another."""
    if "steered" not in draws.cache:
        draws.cache["steered"] = _answers_steer(draws)
    return draws.cache["steered"]


def _answers_steer(draws: Draws) -> bool:
    data = draws.design.data
    chosen = np.argsort(-data.counts("item"), kind="stable")[:_MAX_ITEMS]
    given = answered(data).sign()[:, chosen]
    if given.nnz == np.prod(given.shape):
        return False
    replicates = Replicates(draws, None, _DRAWS)
    mean = sum(replicates.at(sample)[0].residual for sample in range(len(replicates))) / len(replicates)
    residuals = sparse.csr_array((mean, (data.person, data.item)), (len(data.persons), len(data.items)))
    residuals = residuals[:, chosen]

    n, sums, squares = (its.sum(axis=0)[:, None] for its in (given, residuals, residuals.power(2)))
    together, with_other = ((its.T @ given).toarray() for its in (given, residuals))
    is_seen = np.minimum(together, n - together) >= _MIN_PERSONS
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = np.sqrt((squares - sums**2 / n) * together * (1 - together / n))
        correlation = np.abs(with_other - sums * together / n) / spread
    clear = -special.ndtri(_LEVEL / 2 / max(is_seen.sum(), 1))
    return bool((is_seen & (correlation > _MIN_CORRELATION) & (correlation * np.sqrt(n) > clear)).any())
