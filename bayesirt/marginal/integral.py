"""What an integral over persons takes and gives, whichever way it is computed."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Integral:
    """Results for some persons at every draw. All but the likelihood are ``[sample, class, row]``.

    A row is a person, or a person and trait. `mean`, `variance` and `quantile` are of ability given the
    draw and the class. The quantile's level changes from draw to draw but is the same for all persons,
    so equal answers get equal results. `residuals` are drawn independently, if at all.
    """

    log_likelihood: np.ndarray
    membership: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    quantile: np.ndarray
    residuals: np.ndarray


@dataclass(frozen=True)
class Population:
    """What is added to every person's prior for what is not known of them; ``[sample, class]`` unless noted."""

    mean: np.ndarray  # [sample, class, trait]
    covariance: np.ndarray  # [sample, class, trait, trait], of the ability that the unknown would explain
    spread: np.ndarray  # [sample, class, trait], the root mean square of the factor on the persons' residuals
    log_share: np.ndarray
