"""Models and shapes drawn at random, with simulated responses, as a user might bring them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import bayesirt as irt
from benchmarks.truth.simulated import answered, items, persons

_BINARY = ("rasch", "two_pl", "three_pl", "four_pl")
_BUILDERS = (*_BINARY, "graded", "partial_credit", "rating_scale", "nominal", "mixed_format")
_FORMATS = ("two_pl", "three_pl", "graded")


@dataclass(frozen=True)
class Job:
    """A long table, and what to make of it."""

    table: pd.DataFrame
    builder: str
    arguments: dict[str, Any]
    classes: int
    anchors: pd.DataFrame | None

    def model(self) -> irt.Model:
        base = getattr(irt, self.builder)(irt.Responses.from_long(self.table), **self.arguments, anchors=self.anchors)
        return irt.mixture(base, self.classes)

    def __str__(self) -> str:
        shape = " x ".join(f"{self.table[name].nunique():,}" for name in ("person", "item"))
        extras = [f"{key}={value}" for key, value in self.arguments.items()]
        extras += [f"{self.classes} classes"] * (self.classes > 1) + ["anchors"] * (self.anchors is not None)
        return f"{self.builder} {shape}, {len(self.table):,} responses; {'; '.join(extras)}"


def _log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _items(rng: np.random.Generator, n_items: int, builder: str, n_parts: int) -> pd.DataFrame:
    family = np.resize(_FORMATS, n_items) if builder == "mixed_format" else builder
    has_slopes = builder not in ("rasch", "partial_credit", "rating_scale")
    part = [f"part{number}" for number in np.arange(n_items) * n_parts // n_items]
    return items(rng, n_items, has_slopes, family=family, part=part, level=rng.normal(size=n_items).round(2))


def _given(rng: np.random.Generator, n_persons: int, n_items: int, max_responses: int) -> pd.DataFrame:
    """All items, or a random few for each person."""
    length = _log_uniform(rng, 3, n_items) if rng.random() < 0.25 else n_items
    length = min(length, max(max_responses // n_persons, 3))
    chosen = [rng.choice(n_items, length, replace=False) for _ in range(n_persons)]
    return pd.DataFrame({"person": np.arange(n_persons).repeat(length), "item": np.concatenate(chosen)})


def _responses(rng: np.random.Generator, rows: pd.DataFrame) -> pd.DataFrame:
    """Categories come from a graded model whatever the family, so some fit only roughly, as with real data."""
    steps, parts = tuple(np.linspace(1.5, -1.5, rng.integers(2, 7))), []
    for family, its in rows.groupby("family"):
        part = answered(rng, its, (0.0,) if family in _BINARY else steps)
        if family in ("three_pl", "four_pl"):
            part["response"] |= rng.random(len(part)) < 0.2
        if family == "four_pl":
            part["response"] &= rng.random(len(part)) > 0.05
        parts.append(part)
    return pd.concat(parts).sort_index()


def random_job(seed: int, max_responses: int) -> Job:
    """Each term of the model has a real effect in the data."""
    rng = np.random.default_rng(seed)
    builder, n_persons, n_items = str(rng.choice(_BUILDERS)), _log_uniform(rng, 10, 20_000), _log_uniform(rng, 3, 2000)
    extra = rng.choice(["none", "traits", "testlets", "classes", "anchors"], p=[0.5, 0.15, 0.1, 0.125, 0.125])
    extra = "none" if n_items < 8 or (extra == "anchors" and builder not in ("rasch", "two_pl")) else extra
    n_parts = int(rng.integers(2, max(min(n_items // 4, 5), 2) + 1))
    things, rows = _items(rng, n_items, builder, n_parts), _given(rng, n_persons, n_items, max_responses)
    people = persons(rng, n_persons, age=rng.normal(size=n_persons).round(2), school=np.arange(n_persons) // 25)
    rows = rows.merge(people).merge(things).assign(time=rng.normal(size=len(rows)).round(2))

    ability, easiness, arguments = ["(1|person)"], ["(1|item)"], dict[str, Any]()
    for column, terms, chance in (("age", ability, 0.35), ("level", easiness, 0.25), ("time", easiness, 0.1)):
        if rng.random() < chance:
            rows["theta" if terms is ability else "easiness"] += 0.4 * rows[column]
            terms.insert(0, column)
    if rng.random() < 0.25 and n_persons >= 100:
        rows["theta"] += rng.normal(0, 0.4, n_persons)[rows["school"]]
        ability.append("(1|school)")
    if extra in ("traits", "testlets"):
        own = rng.normal(0, 0.7, (n_persons, n_parts))[rows["person"], pd.factorize(rows["part"])[0]]
        rows["theta"] += own
        ability += ["(1|person:part)"] * (extra == "testlets")
        arguments |= {"traits": "part"} if extra == "traits" else {}
    if extra == "classes":
        rows["easiness"] += (rows["person"] % 3 == 0) * np.where(rows["item"] % 2, 1.5, -1.5)
    anchors = None
    if extra == "anchors" and easiness == ["(1|item)"]:
        known = things[things["item"].isin(rows["item"])][::3].rename(columns={"slope": "discrimination"})
        anchors = known.set_index("item")[["easiness", *["discrimination"] * (builder == "two_pl")]]
    arguments |= {"ability": " + ".join(ability), "easiness": " + ".join(easiness)}
    arguments |= {"families": "family"} if builder == "mixed_format" else {}
    return Job(_responses(rng, rows), builder, arguments, 1 + int(extra == "classes"), anchors)
