"""Labels and tables as JSON values, and back, keeping their types."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.names import plain
from bayesirt.model.priors import Prior


def encode(value: Any) -> Any:
    """A JSON value. Whatever JSON lacks becomes an object whose one key names its type."""
    value = None if value is pd.NA or value is pd.NaT else plain(value)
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
        case datetime.time():
            return {"time": value.isoformat()}
        case datetime.timedelta():
            return {"duration": pd.Timedelta(value).isoformat()}
        case Decimal():
            return {"decimal": str(value)}
    # Any other label is kept as its text, by which it still matches.
    return str(value)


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
    "time": datetime.time.fromisoformat,
    "duration": pd.Timedelta,
    "decimal": Decimal,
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
