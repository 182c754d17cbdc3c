"""Whether the integral over persons is accurate where a run of the tuned graph went."""

import numpy as np

from bayesirt.marginal.rule import Rule
from bayesirt.model import naming
from bayesirt.model.values import Values, taken
from bayesirt.sampling.tuned import PARAMETERS

INACCURATE = (
    "The integral over persons could not be made accurate, so the posterior may be off. The usual cause is an absurdly "
    "steep item or a huge person SD: tighten their priors."
)


def checked_vectors(rule: Rule, draws: Values) -> np.ndarray:
    """The rule's vectors at some of the draws, from across the posterior."""
    vector, n_draws = rule.vector, int(np.prod(next(iter(draws.values())).shape[:2]))
    parameters = np.reshape(draws.get(PARAMETERS, []), (n_draws, vector.n_parameters))
    scales = {name: value for name, value in draws.items() if name not in rule.design.variables}
    values = naming.unnamed(rule.design, scales, (n_draws,))
    checked = rule.draws_to_check(vector.with_scales(parameters[:, :0], values))
    return vector.with_scales(parameters[checked], taken(values, checked))


def accurate_rule(rule: Rule, draws: Values) -> Rule | None:
    """`Rule.refined` at those vectors."""
    return rule.refined(checked_vectors(rule, draws)) if rule.vector.is_integrated else rule


def is_as_good(rule: Rule, accurate: Rule | None) -> bool:
    return accurate is not None and accurate.constants is rule.constants
