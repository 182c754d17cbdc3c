"""Whether booklets went to groups that differ, in a model that takes them to be alike.

Such a model puts the groups' gap into the items that only one of them had. The common items still show a part of it,
as a difference between the booklets' mean random effects.
"""

import numpy as np
from scipy import linalg, sparse, stats

from bayesirt.data.booklets import Booklets, booklets_of
from bayesirt.formula.expressions import quoted
from bayesirt.formula.terms import one_hot
from bayesirt.model.variants import for_each
from bayesirt.results.draws import Draws
from bayesirt.results.joint import Joint
from bayesirt.sampling.run import INACCURATE

_DRAWS = 40
_LEVEL = 0.01  # posterior means vary less than the effects do, so false alarms are far rarer than this
_MIN_GAP = 0.1  # in SDs of ability


def unlike_booklets(draws: Draws) -> list[str]:
    """A note with the formula to add, if they clearly differ."""
    design = draws.design
    if not draws.record.finished or INACCURATE in draws.diagnosis.problems:
        return []  # this must neither delay nor endanger the return of such draws as there are
    if not design.latent.has_population or (booklets := booklets_of(design.data)) is None:
        return []
    if not _differ(Joint.of(draws, _DRAWS), booklets):
        return []
    term = f"C({quoted(booklets.column or 'booklet')})"
    if design.latent.traits is not None and design.spec.traits is None:
        term += f":{for_each(design, design.latent.trait_columns)}"
    first = "Fit" if booklets.column else "Add a person column `booklet` that says which set of items each had, and fit"
    return [
        f"The {len(booklets.labels)} booklets went to groups that clearly differ on their common items, and the model "
        "takes them to be alike, which biases the items that they do not share. "
        f"{first} with ability={f'{term} + {design.spec.formulas["ability"]}'!r}. Leave the model as it is only if "
        "these very responses decided who got which, as in a multistage test."
    ]


def _differ(joint: Joint, booklets: Booklets) -> bool:
    """A chi-squared test of the booklets' means of all random effects on ability, trait by trait."""
    design, n_traits = joint.design, joint.design.latent.n_traits
    frame, members = design.ability_rows, one_hot(booklets.of_person, len(booklets.labels))
    shares = members @ sparse.diags_array(1 / np.maximum(members.sum(axis=0), 1))
    averaging = sparse.csr_array(sparse.kron(shares.T, sparse.eye_array(n_traits)))
    means, covariance, variance = np.zeros(averaging.shape[0]), np.zeros((averaging.shape[0],) * 2), 0.0
    for term in design.person_level("ability") + design.person_level("residual"):
        if (block := design.block_of(term.variable)) is None or term.grouping is None:
            continue
        effects = joint.values[term.variable]
        effects = (
            (effects * joint.membership.repeat(block.width, axis=-1)).sum(axis=1)
            if effects.shape[1] > 1
            else effects[:, 0]
        )
        factor = block.factor(joint.values)[..., block.terms[term.variable], :]
        of_level = (factor @ factor.mT).mean(axis=(0, 1))
        weights = averaging @ term.operator(frame).matrix
        means += weights @ effects.mean(axis=0)
        covariance += (
            weights @ sparse.kron(sparse.eye_array(len(term.grouping.levels)), of_level) @ weights.T
        ).toarray()
        variance += of_level[0, 0]
    contrasts = np.kron(linalg.helmert(len(booklets.labels)), np.eye(n_traits))
    apart = contrasts @ means
    statistic = apart @ np.linalg.pinv(contrasts @ covariance @ contrasts.T, hermitian=True) @ apart
    is_large = np.ptp(means.reshape(-1, n_traits), axis=0).max() > _MIN_GAP * np.sqrt(variance)
    return bool(is_large and stats.chi2.sf(statistic, len(apart)) < _LEVEL)
