"""Values of a model's variables, by name. Each is an array ``[..., class, element]``.

The class axis has length 1 where the classes share a variable. Leading axes, if any, are ``[chain, draw]`` or, once
`flattened`, ``[sample]``.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

type Values = Mapping[str, Any]

# Numbers that one array of a chunk may hold. A calculation keeps about ten such arrays.
CHUNK = 4_000_000


def flattened(values: Values, at_most: int | None = None) -> dict[str, np.ndarray]:
    """Values ``[chain, draw, ...]`` as ``[sample, ...]``, evenly thinned within chains if asked."""
    chains, draws = next(iter(values.values())).shape[:2]
    stride = 1 if at_most is None else -(-chains * draws // at_most)
    n_samples = chains * len(range(0, draws, stride))
    return {name: value[:, ::stride].reshape(n_samples, *value.shape[2:]) for name, value in values.items()}


def count(values: Values) -> int:
    """The number of samples in flattened values."""
    return len(next(iter(values.values())))


def taken(values: Values, samples: int | slice | np.ndarray) -> dict[str, np.ndarray]:
    return {name: value[samples] for name, value in values.items()}


def of_class(values: Values, k: int) -> dict[str, np.ndarray]:
    """Those of one class, whose axis stays."""
    return {name: value[..., k % value.shape[-2], None, :] for name, value in values.items()}


def slices(length: int, width: int, limit: int = CHUNK) -> list[slice]:
    """Cut `length` rows of `width` numbers into chunks."""
    step = max(limit // max(width, 1), 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
