"""What an integral over persons takes and gives, whichever way it is computed."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Integral:
    """Results for some persons at every draw. All but the likelihood are ``[sample, class, row]``.

    A row is a person, or a person and trait. `mean`, `variance` and `quantile` are of ability given the
    draw and the class. The quantile's level changes from draw to draw but is the same for all persons,
    so equal answers get equal results.
    """

    log_likelihood: np.ndarray
    membership: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    quantile: np.ndarray


@dataclass(frozen=True)
class Drawn:
    """A draw of some persons' effects in each class, at every draw of the rest."""

    elements: dict[str, np.ndarray]  # which of each variable's are theirs
    effects: dict[str, np.ndarray]  # [sample, class, element]
    membership: np.ndarray  # [sample, class, person]


def even_levels(n: int) -> np.ndarray:
    """Numbers between 0 and 1, as evenly spread as a sequence can be."""
    return (0.5 + np.arange(n) * (np.sqrt(5) - 1) / 2) % 1


@dataclass(frozen=True)
class Population:
    """What is added to every person's prior for what is not known of them; ``[sample, class]`` unless noted."""

    mean: np.ndarray  # [sample, class, trait]
    covariance: np.ndarray  # [sample, class, trait, trait], of the ability that the unknown would explain
    spread: np.ndarray  # [sample, class, trait], the root mean square of the factor on the persons' residuals
    log_share: np.ndarray
