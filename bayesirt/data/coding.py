"""From the codes that users record to scores 0, 1, 2, ..."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data.labels import plain
from bayesirt.errors import DataError, listing

MAX_CATEGORIES = 100
MISSING = -1

type Locate = Callable[[np.ndarray], str]


def normalise(code: Any) -> Any:
    """One spelling for a response code, so that 1, 1.0, "1" and True agree. Blank is None."""
    code = plain(code)
    if isinstance(code, str):
        code = code.strip()
        code = {"": None, "true": 1, "false": 0}.get(code.lower(), code)
    try:
        number = float(code)
    except (TypeError, ValueError):
        return None if pd.isna(code) else code
    if np.isnan(number):
        return None
    return int(number) if number.is_integer() else number


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return list(values) if pd.api.types.is_list_like(values) else [values]


def _score_map(scores: Any) -> dict[Any, int]:
    pairs = scores.items() if isinstance(scores, Mapping) else ((c, s) for s, c in enumerate(scores))
    mapped = {normalise(code): normalise(score) for code, score in pairs}
    if not mapped or not all(isinstance(s, int) and 0 <= s < MAX_CATEGORIES for s in mapped.values()):
        raise DataError(
            f"scores= must map codes to whole numbers from 0 to {MAX_CATEGORIES - 1}, "
            f"or list the codes from lowest to highest. Got {scores!r}."
        )
    return mapped


def _labels(scores: dict[Any, int]) -> tuple[Any, ...]:
    """Each score's label: the user's code where it has just one, else the score."""
    lowest = 1 if min(scores.values()) == 1 and max(scores.values()) > 1 else 0
    owners = [[c for c, s in scores.items() if s == k] for k in range(lowest, max(1, *scores.values()) + 1)]
    return tuple(codes[0] if len(codes) == 1 else k + lowest for k, codes in enumerate(owners))


@dataclass(frozen=True)
class Scale:
    """How one item is scored."""

    labels: tuple[Any, ...]  # one for each score, from 0 up
    scores: dict[Any, int]  # code to score
    declared: bool  # by the user, rather than read off the data

    def reversed(self) -> "Scale":
        top = len(self.labels) - 1
        return Scale(self.labels[::-1], {code: top - s for code, s in self.scores.items()}, self.declared)

    @classmethod
    def counting(cls, lowest: int, highest: int) -> "Scale":
        labels = tuple(range(lowest, highest + 1))
        return cls(labels, {code: code - lowest for code in labels}, declared=False)

    @classmethod
    def given(cls, scores: Any) -> "Scale":
        mapped = _score_map(scores)
        labels = _labels(mapped)
        lowest = max(1, *mapped.values()) + 1 - len(labels)
        return cls(labels, {code: score - lowest for code, score in mapped.items()}, declared=True)


@dataclass(frozen=True)
class Coding:
    """The user's rules for scoring. Once applied it also holds each item's scale, for use on new data."""

    scores: Any = None
    key: dict[Hashable, list[Any]] = field(default_factory=dict)
    reverse: tuple[Hashable, ...] = ()
    missing: tuple[Any, ...] = ()
    omitted: tuple[Any, ...] = ()
    scales: dict[Hashable, Scale] = field(default_factory=dict)

    @classmethod
    def of(
        cls, item_order: Iterable[Hashable], scores: Any, key: Any, reverse: Any, missing: Any, omitted: Any
    ) -> "Coding":
        """Read the keywords as users give them. A key without names follows `item_order`."""
        if key is not None and scores is not None:
            raise DataError("Give key= or scores=, not both: a key scores every answer 0 or 1.")
        if key is not None and not isinstance(key, Mapping | pd.Series):
            items = list(item_order)
            if len(key) != len(items):
                raise DataError(
                    f"key= has {len(key)} answers for {len(items)} item columns. "
                    "Give one for each, or a mapping from item to answer (long data needs a mapping)."
                )
            key = dict(zip(items, key, strict=True))
        answers = {} if key is None else {i: [normalise(a) for a in _listed(k)] for i, k in key.items()}
        lacking, skipped = (tuple(map(normalise, _listed(codes))) for codes in (missing, omitted))
        if both := [code for code in lacking if code in skipped]:
            raise DataError(f"Codes {listing(both)} are in both missing= and omitted=. Choose one.")
        scores = scores.to_dict() if isinstance(scores, pd.Series) else scores
        return cls(scores, answers, tuple(_listed(reverse)), lacking, skipped)

    def _scores_by_item(self) -> bool:
        return isinstance(self.scores, Mapping) and any(map(pd.api.types.is_list_like, self.scores.values()))


def score_responses(
    raw: pd.Series, item: np.ndarray, items: pd.Index, coding: Coding, locate: Locate
) -> tuple[np.ndarray, Coding]:
    """Score each raw response, `MISSING` where there is none. `locate` describes the rows of a mask."""
    codes, found = pd.factorize(raw, use_na_sentinel=False)
    values = [normalise(code) for code in found]
    # Each distinct pair of item and code is looked at once, however many responses there are.
    pair, pairs = pd.factorize(item.astype(np.int64) * len(values) + codes)
    owners = items[pairs // len(values)].tolist()
    answers = [values[code] for code in pairs % len(values)]

    def refuse(bad: list[bool], problem: str, advice: str) -> None:
        if any(bad):
            shown = sorted({repr(answer) for answer, is_bad in zip(answers, bad, strict=True) if is_bad})
            where = listing(dict.fromkeys(o for o, is_bad in zip(owners, bad, strict=True) if is_bad), 8)
            raise DataError(
                f"Responses in column {raw.name!r} {problem}: {listing(shown, 8)}, on items {where}; "
                f"for example {locate(np.array(bad)[pair])}. {advice}"
            )

    unscored = {None, *coding.missing, *coding.omitted}
    if not coding.scales:
        if coding.scores is None and not coding.key and _declares_scale(raw, unscored):
            coding = replace(coding, scores=[c for c in raw.cat.categories if normalise(c) not in unscored])
        used: dict[Hashable, set[Any]] = {name: set() for name in items.tolist()}
        for owner, answer in zip(owners, answers, strict=True):
            if answer not in unscored:
                used[owner].add(answer)
        scales = _declared_scales(coding, used)
        loose = {name: seen for name, seen in used.items() if name not in scales}
        stray = _stray_codes(set().union(*loose.values()))
        refuse(
            [owner in loose and answer in stray for owner, answer in zip(owners, answers, strict=True)],
            "are not scores",
            "List codes for no response in missing=, map words or other codes to scores with scores=, "
            "or give key=. If a whole column is no item, name the items with items=.",
        )
        scales |= _counted_scales(loose, coding.reverse)
        _check_named("reverse=", coding.reverse, used)
        scales = {name: scales[name].reversed() if name in coding.reverse else scales[name] for name in used}
        coding = replace(coding, scales=scales)

    def score(owner: Hashable, answer: Any) -> int | None:
        if answer is None or answer in coding.missing:
            return MISSING
        if answer in coding.omitted:
            return 0
        return coding.scales[owner].scores.get(answer, 0 if owner in coding.key else None)

    scores = list(map(score, owners, answers))
    refuse([s is None for s in scores], "have no score", "Add them to scores= or to missing=.")
    return np.array(scores, dtype=np.int8)[pair], coding


def _declares_scale(raw: pd.Series, unscored: set[Any]) -> bool:
    """Whether the responses are an ordered Categorical. Two numbers are scores, in whichever order."""
    if not (isinstance(raw.dtype, pd.CategoricalDtype) and raw.cat.ordered):
        return False
    codes = set(map(normalise, raw.cat.categories)) - unscored
    return any(isinstance(code, str) for code in codes) or (len(codes) > 2 and not _stray_codes(codes))


def _check_named(keyword: str, names: Iterable[Hashable], items: Mapping[Hashable, Any]) -> None:
    if unknown := [name for name in names if name not in items]:
        raise DataError(f"{keyword} names items that are not in the data: {listing(map(repr, unknown))}.")


def _declared_scales(coding: Coding, used: dict[Hashable, set[Any]]) -> dict[Hashable, Scale]:
    if coding.key:
        if unkeyed := [name for name in used if None in coding.key.get(name, [None])]:
            raise DataError(f"key= has no answer for items {listing(map(repr, unkeyed))}.")
        return {name: Scale((0, 1), dict.fromkeys(coding.key[name], 1), declared=True) for name in used}
    if coding._scores_by_item():
        _check_named("scores=", coding.scores, used)
        return {name: Scale.given(scores) for name, scores in coding.scores.items()}
    return {} if coding.scores is None else dict.fromkeys(used, Scale.given(coding.scores))


def _stray_codes(codes: set[Any]) -> set[Any]:
    """Codes that are not part of a run of whole numbers from 0 or 1, with gaps of one at most."""
    stray, top = set(codes), 0
    for code in sorted(c for c in codes if isinstance(c, int) and 0 <= c < MAX_CATEGORIES):
        if code <= top + 2:
            stray.remove(code)
            top = code
    return stray


def _counted_scales(used: dict[Hashable, set[int]], reverse: tuple[Hashable, ...]) -> dict[Hashable, Scale]:
    """Scales that share their lowest score, 0 or 1, and end at each item's highest."""
    pooled = set().union(*used.values())
    top = max(pooled, default=1)
    lowest = 1 if 0 not in pooled and top > 1 else 0
    scales = {}
    for name, seen in used.items():
        highest = max([lowest + 1, *seen])
        # A rating is mirrored about the middle of the whole scale, even if nobody used its top.
        scales[name] = Scale.counting(lowest, top if name in reverse and highest > 1 else highest)
    return scales
