"""Response codes, and the user's rules for them.

A code is what a cell holds, such as 4, "B" or ".". A score is what the models see: 0, 1, 2, ...
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import pandas as pd

from bayesirt.data import names
from bayesirt.errors import DataError, listing

type Code = int | float | str

MAX_CATEGORIES = 100
MISSING = -1  # the score of a cell without a response
EMPTY = ""  # the code of a cell that holds nothing, or NaN
OMITTED = "(omitted)"  # the label of the option that a nominal item has for the codes in `omitted`
ANY_BLANK = None  # NaN in the user's rules: whatever `is_blank`
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_BLANK = re.compile(r"|na|n/a|#n/a|nan|null|\.[a-z]?", re.IGNORECASE)  # .a to .z are Stata's and SAS's
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z/0_]+[!?]")


def as_code(cell: Any) -> Code:
    """One form for a cell's content, so that 1, 1.0, "1" and True agree."""
    cell = names.plain(cell)
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return EMPTY
    if not isinstance(cell, int | float | Decimal):
        text = names.spelling(cell)
        if not NUMBER.fullmatch(text):
            return {"true": 1, "false": 0}.get(text.lower(), text)
        cell = text
    number = float(cell)
    return int(number) if number.is_integer() else number


def folded(code: Any) -> Any:
    """A code without its letter case."""
    return code.casefold() if isinstance(code, str) else code


def is_blank(code: Code) -> bool:
    """Whether a code means no response, where the user's rules say nothing of it."""
    return isinstance(code, str) and bool(_BLANK.fullmatch(code))


def is_spreadsheet_error(cell: Any) -> bool:
    """Whether a cell holds the remains of a broken formula, such as #REF!."""
    return isinstance(cell, str) and bool(_SPREADSHEET_ERROR.fullmatch(cell))


def listed(values: Any) -> list[Any]:
    """A keyword that takes none, one value or several."""
    if values is None:
        return []
    return list(values) if pd.api.types.is_list_like(values) else [values]


@dataclass(frozen=True)
class Scale:
    """What one item's codes mean."""

    labels: tuple[Code, ...]  # of the categories, from score 0 up
    scores: dict[Code, int]
    is_stated: bool = False  # by the user's keywords
    is_reversed: bool = False
    options: frozenset[Code] | None = None  # under a key: the `folded` codes that are answers, so wrong if not right
    is_nominal: bool = False  # the categories are unordered options, of which the last is the key or stands for one

    @classmethod
    def counting(cls, lowest: int, highest: int) -> "Scale":
        """Whole numbers that score in their own order."""
        labels = tuple(range(lowest, highest + 1))
        return cls(labels, {code: code - lowest for code in labels})

    @classmethod
    def stated(cls, given: Any) -> "Scale":
        """From a list of codes, lowest first, or a map from code to score."""
        given = given.to_dict() if isinstance(given, pd.Series) else given
        pairs: Iterable[tuple[Any, Any]] = []
        if isinstance(given, Mapping):
            pairs = given.items()
        elif isinstance(given, Iterable) and not isinstance(given, set | frozenset):  # a set has no order
            pairs = ((code, score) for score, code in enumerate(given))
        scores: dict[Code, Any] = {}
        for code, score in pairs:
            if scores.setdefault(as_code(code), as_code(score)) != as_code(score):
                raise DataError(f"scores= gives the code {code!r} two scores.")
        if not scores or not all(isinstance(score, int) and 0 <= score < MAX_CATEGORIES for score in scores.values()):
            raise DataError(
                f"scores= must map codes to whole numbers from 0 to {MAX_CATEGORIES - 1}, "
                f"or list the codes from lowest to highest. Got {given!r}."
            )
        highest = max(1, *scores.values())
        lowest = 1 if min(scores.values()) == 1 < highest else 0
        labels = (label_of([code for code in scores if scores[code] == k], k) for k in range(lowest, highest + 1))
        return cls(tuple(labels), {code: score - lowest for code, score in scores.items()}, is_stated=True)

    @property
    def points(self) -> tuple[int, ...]:
        """What each category adds to a raw score."""
        top = len(self.labels) - 1
        return (*[0] * top, 1) if self.is_nominal else tuple(range(top + 1))

    @property
    def runs_down(self) -> bool:
        """Whether the scale was reversed, or was stated with its numbers from the highest to the lowest."""
        codes = [code for code in self.scores if not isinstance(code, str)]
        if self.is_reversed or self.is_nominal or len(codes) < max(len(self.scores), 2):
            return self.is_reversed
        scores = [self.scores[code] for code in sorted(codes)]
        return self.options is None and scores[0] > scores[-1] and scores == sorted(scores, reverse=True)

    def mirrored(self) -> "Scale":
        """The same categories in the opposite order."""
        top = len(self.labels) - 1
        scores = {code: top - score for code, score in self.scores.items()}
        return replace(self, labels=self.labels[::-1], scores=scores, is_reversed=not self.is_reversed)

    def score(self, code: Code) -> int | None:
        """An answer's score, or None if the scale does not know its code."""
        if code in self.scores:
            return self.scores[code]
        if alike := {score for known, score in self.scores.items() if folded(known) == folded(code)}:
            return alike.pop() if len(alike) == 1 else None
        if self.options is not None and folded(code) in self.options:
            return int(self.is_reversed)
        return None


def label_of(codes: list[Code], score: int) -> Code:
    """A category's label. That of several codes is no number, so that nobody takes it for one of them."""
    if len(codes) == 1:
        return codes[0]
    return " or ".join(map(str, codes)) if codes else f"score {score}"


def codes_in(label: Code) -> list[Code]:
    """The reverse of `label_of`."""
    return [as_code(part) for part in label.split(" or ")] if isinstance(label, str) else [label]


@dataclass(frozen=True)
class Rules:
    """What the user's keywords say of the codes, item by item."""

    scores: dict[Hashable, Scale] = field(default_factory=dict)  # before any reversal
    key: dict[Hashable, tuple[Code, ...]] = field(default_factory=dict)
    reverse: frozenset[Hashable] = frozenset()
    missing: tuple[Code | None, ...] = ()
    omitted: tuple[Code | None, ...] = ()
    states_reverse: bool = False  # whether reverse= was given, if only as an empty list

    @classmethod
    def of(
        cls,
        items: Sequence[Hashable],
        *,
        are_columns: bool,
        scores: Any = None,
        key: Any = None,
        reverse: Any = None,
        missing: Any = None,
        omitted: Any = None,
    ) -> "Rules":
        """Read the keywords. Where the items `are_columns`, a key may follow their order."""
        for keyword, value in (("missing", missing), ("omitted", omitted), ("reverse", reverse)):
            if isinstance(value, Mapping) or any(isinstance(entry, list | set | dict) for entry in listed(value)):
                what = "items" if keyword == "reverse" else "codes, which hold for all items"
                raise DataError(f"{keyword}= takes one list of {what}. Got {value!r}.")
        stated = _stated_scales(items, scores)
        if key is not None and scores is not None and not _is_by_item(scores):
            raise DataError("Give key= or scores=, not both, unless scores= names the items that the key leaves out.")
        keys = {} if key is None else _keys(items, key, are_columns, stated)
        lacking, skipped = (tuple(map(_rule_code, listed(codes))) for codes in (missing, omitted))
        if both := [code for code in lacking if code in skipped]:
            raise DataError(f"Codes {listing(map(repr, both))} are in both missing= and omitted=. Choose one.")
        if clash := [item for item, right in keys.items() if set(right) & {*lacking, *skipped}]:
            raise DataError(f"The key of items {listing(clash)} is a code in missing= or omitted=.")
        mirrored = frozenset(items[at] for at in names.require(items, listed(reverse), "items, as reverse= has,"))
        return cls(stated, keys, mirrored, lacking, skipped, states_reverse=reverse is not None)

    @cached_property
    def _blank_keys(self) -> frozenset[Code]:
        return frozenset(code for right in self.key.values() for code in right if is_blank(code))

    def with_orders(self, orders: Mapping[Hashable, list[Any]]) -> "Rules":
        """With a scale for each item in an ordered Categorical, unless the keywords give it one."""
        scores = dict(self.scores)
        for item in orders.keys() - scores.keys() - self.key.keys():
            codes = [code for code in map(as_code, orders[item]) if self.unanswered(item, code) is None]
            # Two numbers are scores in whichever order, and numbers with gaps may hold codes for no response.
            is_run = all(isinstance(code, int) for code in codes) and len(codes) > 2 and _is_run(codes)
            if is_run or any(isinstance(code, str) for code in codes):
                scores[item] = Scale.stated(codes)
        return replace(self, scores=scores)

    def unanswered(self, item: Hashable, code: Code) -> int | None:
        """`MISSING` or 0 for a code that is no answer, else None. The rules see it first, and in its own case first."""
        # What is one item's key is an option of the others, even if it looks like a blank.
        answers = self.scores[item].scores if item in self.scores else self._blank_keys if item in self.key else ()
        meanings = (self.missing, MISSING), (self.omitted, 0), (answers, None)
        for codes, meaning in meanings:
            if code in codes:
                return meaning
        if not isinstance(code, str):
            return None
        for codes, meaning in meanings:
            if folded(code) in map(folded, codes):
                return meaning
        if is_blank(code):
            return 0 if ANY_BLANK in self.omitted else MISSING
        return None


def mentioned(keywords: Mapping[str, Any]) -> tuple[list[Hashable], frozenset[Code]]:
    """The items and the codes that keywords name, for a reader that has not seen the items yet."""
    items, codes = listed(keywords.get("reverse")), [*listed(keywords.get("missing")), *listed(keywords.get("omitted"))]
    key: Any = keywords.get("key")
    scores: Any = keywords.get("scores")
    for given, is_by_item in ((key, isinstance(key, Mapping | pd.Series)), (scores, _is_by_item(scores))):
        items += list(given.keys()) if is_by_item else []
        codes += [code for own in (dict(given).values() if is_by_item else listed(given)) for code in listed(own)]
    return [item for item in items if isinstance(item, Hashable)], frozenset(map(as_code, codes))


def _is_run(codes: list[Any]) -> bool:
    return min(codes) >= 0 and max(codes) - min(codes) == len(codes) - 1


def _rule_code(code: Any) -> Code | None:
    return ANY_BLANK if pd.api.types.is_scalar(code) and pd.isna(code) else as_code(code)


def _is_by_item(scores: Any) -> bool:
    return isinstance(scores, Mapping | pd.Series) and any(map(pd.api.types.is_list_like, dict(scores).values()))


def _stated_scales(items: Sequence[Hashable], scores: Any) -> dict[Hashable, Scale]:
    if not _is_by_item(scores):
        return {} if scores is None else dict.fromkeys(items, Scale.stated(scores))
    positions = names.require(items, scores.keys(), "items, as scores= has,")
    return {items[at]: Scale.stated(own) for at, own in zip(positions, dict(scores).values(), strict=True)}


def _keys(
    items: Sequence[Hashable], key: Any, are_columns: bool, stated: Mapping[Hashable, Scale]
) -> dict[Hashable, tuple[Code, ...]]:
    keyed = [item for item in items if item not in stated]
    if isinstance(key, Mapping | pd.Series):
        named, answers = list(key.keys()), [answer for _, answer in key.items()]
        if len(set(map(names.spelling, named))) < len(named):
            raise DataError("key= lists an item more than once. Give its right answers as one list.")
        if both := [item for item, at in zip(stated, names.find(named, stated), strict=True) if at >= 0]:
            raise DataError(f"Items {listing(both)} are in both key= and scores=. Choose one.")
        answers = [None if at < 0 else answers[at] for at in names.match(named, keyed, "items, against key=,")]
    elif isinstance(key, Sequence | Iterable) and are_columns and not isinstance(key, set | pd.DataFrame):
        answers = list(key)
        if len(answers) != len(keyed):
            raise DataError(
                f"key= has {len(answers)} answers for {len(keyed)} item columns. "
                "Give one for each, or a mapping from item to answer."
            )
    else:
        raise DataError(f"key= must map each item to its answer, or for wide data list the answers. Got {key!r}.")
    found = {item: tuple(map(as_code, listed(right))) for item, right in zip(keyed, answers, strict=True)}
    if unkeyed := [item for item, right in found.items() if not right or EMPTY in right]:
        raise DataError(f"key= has no answer for items {listing(map(repr, unkeyed))}.")
    return found
