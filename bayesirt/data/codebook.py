"""The codebook: what every code of every item means. It alone turns codes into scores."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesirt.data.codes import OMITTED, Code, Rules, Scale, as_code
from bayesirt.errors import DataError, listing

type Tally = dict[Hashable, dict[Code, int]]  # for each item, how often each answer was given

# From so many answers on, an unused code is not put down to there being few persons.
MANY_ANSWERS = 100


def coded(cells: pd.Series) -> pd.Categorical:
    """The code of each cell."""
    try:
        positions, found = pd.factorize(cells, use_na_sentinel=False)
    except TypeError as error:
        raise DataError(f"Column {cells.name!r} holds lists or the like, where each cell must be one code.") from error
    merged, codes = pd.factorize(np.fromiter(map(as_code, found.tolist()), dtype=object))
    return pd.Categorical.from_codes(merged[positions], pd.Index(codes, dtype=object))


class _Pairs(NamedTuple):
    """The distinct pairs of item and code. Each is looked at once, however many cells hold it."""

    of_cell: np.ndarray
    items: list[Hashable]
    codes: list[Code]


@dataclass(frozen=True, eq=False)
class Answers:
    """Cells that are yet to be scored."""

    item: np.ndarray  # of each cell, as a position in `items`
    codes: pd.Categorical
    items: pd.Index
    column: Hashable  # where the user keeps them
    locate: Callable[[np.ndarray], str]  # describes the cells of a mask

    @cached_property
    def pairs(self) -> _Pairs:
        known = self.codes.categories
        of_cell, distinct = pd.factorize(self.item.astype(np.int64) * len(known) + self.codes.codes)
        return _Pairs(of_cell, self.items[distinct // len(known)].tolist(), known[distinct % len(known)].tolist())

    def tally(self, rules: Rules, with_omissions: bool = False) -> Tally:
        """The answers, without the codes that mean none was given. Omissions may be counted as `OMITTED`."""
        tally: Tally = {item: {} for item in self.items.tolist()}
        counts = np.bincount(self.pairs.of_cell).tolist()
        for item, code, count in zip(self.pairs.items, self.pairs.codes, counts, strict=True):
            unanswered = rules.unanswered(item, code)
            if unanswered is None:
                tally[item][code] = count
            elif unanswered == 0 and with_omissions:
                tally[item][OMITTED] = tally[item].get(OMITTED, 0) + count
        return tally


@dataclass(frozen=True)
class Codebook:
    """Each item's scale, and the rules that it was settled under."""

    rules: Rules
    scales: dict[Hashable, Scale]

    def score(self, item: Hashable, code: Code) -> int | None:
        """A code's score, `MISSING` where it is no response, or None where it is not known."""
        unanswered = self.rules.unanswered(item, code)
        scale = self.scales[item]
        if unanswered == 0 and scale.is_nominal:  # no option is the lowest, so omitting is one of its own
            return scale.labels.index(OMITTED) if OMITTED in scale.labels else None
        return scale.score(code) if unanswered is None else unanswered

    def scores(self, answers: Answers, advice: str) -> np.ndarray:
        """The score of each cell. An unknown code is an error, which ends with `advice`."""
        pairs = answers.pairs
        scores = list(map(self.score, pairs.items, pairs.codes))
        unknown = np.array([score is None for score in scores])
        if not unknown.any():
            return np.array(scores, dtype=np.int8)[pairs.of_cell]
        codes = sorted({repr(pairs.codes[at]) for at in np.flatnonzero(unknown)})
        items = list(dict.fromkeys(pairs.items[at] for at in np.flatnonzero(unknown)))
        scale = self.scales[items[0]]
        known = sorted(map(str, scale.options)) if scale.options is not None else map(repr, scale.scores)
        if scale.is_nominal:
            advice = "A nominal item has curves only for the options chosen in its fit, so make these cells blank."
        # Where no answer is a score, the codes are only a default, and naming them would mislead.
        has = f"Item {items[0]} has the codes {listing(known, 12)}. " if scale.is_stated or not unknown.all() else ""
        raise DataError(
            f"Responses in column {answers.column!r} have no score: {listing(codes, 8)}, on items "
            f"{listing(items, 8)}; for example {answers.locate(unknown[pairs.of_cell])}. {has}{advice}"
        )
