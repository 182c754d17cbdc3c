"""Labels, tables and model descriptions as JSON values, and back, keeping their types."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.labels import plain
from bayesirt.design.priors import Prior
from bayesirt.design.spec import Spec
from bayesirt.errors import DataError


def encode(value: Any) -> Any:
    """A JSON value. Whatever JSON lacks becomes an object whose one key names its type."""
    value = plain(value)
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if np.isfinite(value) else {"float": str(value)}
        case list() | np.ndarray():
            return [encode(own) for own in value]
        case tuple() | range():
            return {"tuple": [encode(own) for own in value]}
        case Mapping():
            return {"map": [[encode(key), encode(own)] for key, own in value.items()]}
        case pd.Index():
            return {"index": encode([value.tolist(), value.name])}
        case pd.Series():
            return {"series": encode([value.tolist(), value.index])}
        case pd.DataFrame():
            return {"frame": encode([{name: column.tolist() for name, column in value.items()}, value.index])}
        case pd.Interval():
            return {"interval": encode([value.left, value.right, value.closed])}
        case pd.Period():
            return {"period": [str(value), value.freqstr]}
        case datetime.datetime():
            return {"timestamp": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case Prior():
            return {"prior": [value.distribution, encode(value.parameters)]}
    if value is pd.NA:
        return None
    raise DataError(f"The label {value!r} of type {type(value).__name__} cannot be saved. Make it text.")


_DECODERS = {
    "float": float,
    "tuple": tuple,
    "map": dict,
    "index": lambda parts: pd.Index(parts[0], name=parts[1], tupleize_cols=False),
    "series": lambda parts: pd.Series(*parts),
    "frame": lambda parts: pd.DataFrame(*parts),
    "interval": lambda parts: pd.Interval(*parts),
    "period": lambda parts: pd.Period(*parts),
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "prior": lambda parts: Prior(parts[0], **parts[1]),
}


def decode(value: Any) -> Any:
    """The inverse of `encode`."""
    if isinstance(value, list):
        return [decode(own) for own in value]
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _DECODERS[kind](decode(content))  # type: ignore[operator]
    return value


def spec_to_json(spec: Spec) -> dict[str, Any]:
    """A model's description under the keys of a spec file."""
    priors = {key: {"distribution": prior.distribution, **prior.parameters} for key, prior in spec.priors.items()}
    found = {
        "model": spec.builder,
        **spec.formulas,
        "priors": priors,
        "classes": spec.classes,
        "shared": list(spec.shared),
    }
    return found | {"fixed_guessing": encode(spec.guessing), "anchors": encode(spec.anchors)}


def spec_from_json(found: dict[str, Any]) -> Spec:
    formulas = dict(found)
    builder, classes, shared = formulas.pop("model"), formulas.pop("classes"), tuple(formulas.pop("shared"))
    priors = {key: Prior(**prior) for key, prior in formulas.pop("priors").items()}
    guessing, anchors = decode(formulas.pop("fixed_guessing")), decode(formulas.pop("anchors"))
    return Spec(builder, formulas, priors, guessing, anchors, classes, shared)
