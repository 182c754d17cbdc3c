"""`Responses`: who answered what, how, and what else is known about them."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesirt.data import classical, keys, names, settling
from bayesirt.data.assemble import assemble
from bayesirt.data.codebook import Answers, Codebook
from bayesirt.data.codes import EMPTY, MAX_CATEGORIES, MISSING, Code, Rules, Scale, folded, listed
from bayesirt.data.labels import as_covariate, code_ids, combine
from bayesirt.data.layouts import Columns, TableLayout
from bayesirt.data.stacking import Stacked, as_frame, describe_rows, refuse_non_items, stack_long, stack_wide
from bayesirt.errors import DataError, listing, warn
from bayesirt.summary import Summarised, Summary


@dataclass(frozen=True, eq=False, repr=False)
class Responses(Summarised):
    """Scored responses with their covariates. Build one with `from_long`, `from_wide` or `design`.

    Attributes
    ----------
    person, item : numpy.ndarray
        For each response, a position in `persons` and in `items`.
    score : numpy.ndarray
        For each response, its score from 0 up.
    person_table, item_table, response_table : pandas.DataFrame
        The covariates, each at the level where it varies.
    n_missing : int
        How many cells or rows of the input held no response.
    """

    person: np.ndarray
    item: np.ndarray
    score: np.ndarray
    person_table: pd.DataFrame
    item_table: pd.DataFrame
    response_table: pd.DataFrame
    source_rows: pd.Index
    codes: pd.Categorical | None  # what each response's cell held; None where the scores were simulated
    missing_codes: tuple[Code, ...]  # what the cells without a response held
    n_missing: int
    layout: TableLayout
    codebook: Codebook

    def __post_init__(self) -> None:
        for array in (self.person, self.item, self.score):
            array.flags.writeable = False

    @classmethod
    def from_long(
        cls,
        table: Any,
        person: Columns = "person",
        item: Hashable = "item",
        response: Hashable = "response",
        *,
        person_table: Any = None,
        item_table: Any = None,
        scores: Any = None,
        key: Any = None,
        reverse: Any = None,
        missing: Any = None,
        omitted: Any = None,
        repeated: bool = False,
    ) -> "Responses":
        """Read a table with one row for each response. Every other column becomes a covariate.

        Parameters
        ----------
        table : pandas.DataFrame or polars.DataFrame
        person, item, response : str
            Column names. `person` may list several columns that identify a person together.
        person_table, item_table : DataFrame, optional
            More covariates, joined by the id column or else by the index.
        scores : list or dict, optional
            The codes from lowest to highest, or a map from code to score, or one of those for each item.
        key : dict, optional
            Each item's right answer or answers, in any letter case. Every other answer scores 0. Items
            that `scores` names need none.
        reverse : list, optional
            Reverse-keyed items.
        missing, omitted : list, optional
            Codes that mean no response, and codes that score 0. ``""`` is an empty cell, and NaN is
            whatever else would be blank.
        repeated : bool
            Whether a person may answer an item more than once. Each response is kept.

        Returns
        -------
        Responses

        Raises
        ------
        DataError
            If a column is unknown, an id is blank, a pair repeats or a response is no score.
        """
        layout = TableLayout(list(person) if isinstance(person, tuple) else person, item, response, repeated)
        stacked = stack_long(as_frame(table, [*layout.person_columns, item, response]), layout)
        given = {"scores": scores, "key": key, "reverse": reverse, "missing": missing, "omitted": omitted}
        rules = Rules.of(stacked.item_table.index.tolist(), are_columns=False, **given)
        return cls._read(stacked, layout, rules, person_table, item_table)

    @classmethod
    def from_wide(
        cls,
        table: Any,
        items: Iterable[Hashable] | None = None,
        person: Columns | None = None,
        *,
        person_table: Any = None,
        item_table: Any = None,
        scores: Any = None,
        key: Any = None,
        reverse: Any = None,
        missing: Any = None,
        omitted: Any = None,
        repeated: bool = False,
    ) -> "Responses":
        """Read a table with one row for each person and one column for each item.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame or numpy.ndarray
        items : list, optional
            The item columns; the others become person covariates. By default, all but `person`.
        person : str or list of str, optional
            The id column. By default, the index.
        key : list or dict, optional
            The right answers, by item or in the order of the item columns.
        person_table, item_table, scores, reverse, missing, omitted, repeated
            As in `from_long`.

        Returns
        -------
        Responses
        """
        layout = TableLayout(list(person) if isinstance(person, tuple) else person, repeated=repeated)
        frame = as_frame(table, [*layout.person_columns, *(columns := listed(items))])
        if items is None:
            columns = [name for name in frame if name not in layout.person_columns]
        stacked = stack_wide(frame, layout, columns)
        if items is None:
            refuse_non_items(stacked, columns)
        given = {"scores": scores, "key": key, "reverse": reverse, "missing": missing, "omitted": omitted}
        return cls._read(stacked, layout, Rules.of(columns, are_columns=True, **given), person_table, item_table)

    @classmethod
    def _read(
        cls, stacked: Stacked, layout: TableLayout, rules: Rules, person_table: Any, item_table: Any
    ) -> "Responses":
        rules, answers = rules.with_orders(stacked.orders), stacked.answers
        _refuse_lost_omissions(stacked, rules)
        tally = answers.tally(rules)
        codebook = settling.settle_on_reading(rules, answers)
        score = codebook.scores(answers, settling.ADVICE)
        keys.check_key(rules, tally)
        data = cls(**assemble(stacked, layout, score, person_table, item_table), codebook=codebook)
        settling.warn_of_rare_zeros(codebook, tally)
        names.warn_of_twins(data.persons.tolist(), "persons")
        names.warn_of_twins(data.items.tolist(), "items")
        data.warn_of_blanks("person", "They are kept, and their estimates come from the population alone.")
        data.warn_of_blanks("item", "They are kept, and their estimates come from the population alone.")
        if rules.key:
            classical.warn_of_better_options(data.distractors())
        return data

    @classmethod
    def design(cls, persons: Any, items: Any, *, pairs: Any = None, categories: Any = 2) -> "Responses":
        """Lay out a study that has no answers yet, for `Model.simulate`.

        Parameters
        ----------
        persons, items : int, list or DataFrame
            A number, the ids, or a table of covariates. A table's ids are its column `person` or
            `item`, else its index.
        pairs : DataFrame, optional
            Who answers what, in columns `person` and `item`, with any covariates of single responses.
            By default everyone answers everything.
        categories : int or dict
            The number of response categories, for all items or for each.

        Returns
        -------
        Responses
        """
        tables = {}
        for role, given in (("person", persons), ("item", items)):
            if isinstance(given, int | np.integer):
                given = range(1, given + 1) if role == "person" else [f"i{n + 1}" for n in range(given)]
            table = given if isinstance(given, pd.DataFrame) else pd.DataFrame({role: list(given)})
            tables[role] = table if role in table else table.rename_axis(role).reset_index()
        if pairs is None:
            pairs = tables["person"][["person"]].merge(tables["item"][["item"]], how="cross")
        counts = pd.Series(categories, index=code_ids(as_frame(pairs, ["item"])["item"], "item")[1])
        if not counts.between(2, MAX_CATEGORIES).all():
            raise DataError(f"categories= must give every item from 2 to {MAX_CATEGORIES} categories.")
        data = cls.from_long(
            as_frame(pairs).assign(response=0),
            person_table=tables["person"],
            item_table=tables["item"],
            scores={name: list(range(int(count))) for name, count in counts.items()},
        )
        return data.with_scores(np.full(len(data), MISSING))

    def with_scores(self, score: np.ndarray) -> "Responses":
        """The same layout and categories with scores that no cell held, such as simulated ones."""
        scales = {
            item: Scale(
                scale.labels,
                {label: k for k, label in enumerate(scale.labels)},
                scale.is_stated,
                is_nominal=scale.is_nominal,
            )
            for item, scale in self.codebook.scales.items()
        }
        return replace(
            self, score=score.astype(np.int8), codes=None, missing_codes=(), codebook=Codebook(Rules(), scales)
        )

    def settled(self, settle: Callable[[Rules, Answers], Codebook], advice: str = settling.ADVICE) -> "Responses":
        """The same responses under a codebook that is settled anew. Scores without codes stay as they are."""
        if self.codes is None:
            return self
        answers = Answers(self.item, self.codes, self.items, self.layout.response or "items", self.locate)
        codebook = settle(self.codebook.rules, answers)
        return replace(self, score=codebook.scores(answers, advice), codebook=codebook)

    def with_options(self, items: Iterable[Hashable]) -> "Responses":
        """With some items' categories marked as unordered. Settling does that too, but not for simulated scores."""
        marked = {item: replace(self.codebook.scales[item], is_nominal=True) for item in items}
        return replace(self, codebook=replace(self.codebook, scales=self.codebook.scales | marked)) if marked else self

    def warn_of_blanks(self, role: str, consequence: str) -> None:
        """Name the persons or items without responses."""
        if len(blank := getattr(self, f"{role}s")[self.counts(role) == 0]):
            warn(f"No responses for {role}s {listing(blank)}. {consequence} To remove them, use .drop({role}s=...).")

    def __len__(self) -> int:
        return len(self.score)

    @property
    def persons(self) -> pd.Index:
        """The person ids, in the order of every result."""
        return self.person_table.index

    @property
    def items(self) -> pd.Index:
        """The item ids, in the order of every result."""
        return self.item_table.index

    @property
    def scales(self) -> list[Scale]:
        """Each item's scale; its `labels` are the user's codes for scores 0, 1, ..."""
        return [self.codebook.scales[name] for name in self.items.tolist()]

    @property
    def points_table(self) -> np.ndarray:
        """What each category adds to a raw score, ``[item, category]``. That is its score, but for nominal items."""
        scales = self.scales
        table = np.zeros((len(scales), max(len(scale.labels) for scale in scales)), dtype=np.int8)
        for row, scale in zip(table, scales, strict=True):
            row[: len(scale.labels)] = scale.points
        return table

    @property
    def points(self) -> np.ndarray:
        """What each response adds to a raw score."""
        return self.points_table[self.item, self.score] if self.is_answered else self.score

    @property
    def is_answered(self) -> bool:
        """False for a layout from `design`."""
        return bool(self.score[0] != MISSING)

    @property
    def levels(self) -> dict[str, str]:
        """For each column that a formula may use, whether it varies by person, item or response."""
        tables = {"person": self.person_table, "item": self.item_table, "response": self.response_table}
        own = {name: level for level, table in tables.items() for name in table}
        return {"person": "person", "item": "item", **own}

    @property
    def id_names(self) -> dict[str, str]:
        """The user's own names for the id columns, mapped to `person` and `item`."""
        ids = self.layout.person_columns
        roles = {str(self.layout.item): "item"} | ({str(ids[0]): "person"} if len(ids) == 1 else {})
        return {name: role for name, role in roles.items() if name not in ("person", "item")}

    def counts(self, role: str) -> np.ndarray:
        """The number of responses of each ``"person"`` or ``"item"``."""
        return np.bincount(getattr(self, role), minlength=len(getattr(self, f"{role}_table")))

    def table(self, role: str) -> pd.DataFrame:
        """The covariates of each ``"person"`` or ``"item"``, with the id as one more column."""
        own = getattr(self, f"{role}_table")
        ids = pd.Categorical.from_codes(np.arange(len(own)), own.index.rename(None))
        return own.reset_index(drop=True).assign(**{role: ids})

    def column(self, name: str) -> pd.Series:
        """A covariate or an id, at the level where it varies."""
        if name in ("person", "item"):
            return self.table(name)[name]
        tables = self.person_table, self.item_table, self.response_table
        return next(table[name] for table in tables if name in table)

    def rows(self, columns: Iterable[str], rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Some columns at some responses."""
        tables = {"person": self.table("person"), "item": self.table("item"), "response": self.response_table}
        where = {"person": self.person[rows], "item": self.item[rows], "response": rows}
        levels = self.levels
        values = {name: tables[levels[name]][name].array[where[levels[name]]] for name in sorted(columns)}
        return pd.DataFrame(values, index=range(len(self.person[rows])))

    def cells(self, columns: Iterable[str]) -> tuple[pd.DataFrame, np.ndarray]:
        """The distinct combinations of some columns, and the combination of each response."""
        columns, levels = sorted(columns), self.levels
        parts = [self.response_table[name] for name in columns if levels[name] == "response"]
        for role in ("person", "item"):
            if own := [name for name in columns if levels[name] == role]:
                table = self.table(role)
                parts.insert(0, combine([table[name] for name in own], len(table))[0][getattr(self, role)])
        codes, rows = combine(parts, len(self))
        return self.rows(columns, rows), codes

    def locate(self, mask: np.ndarray) -> str:
        """Describe the first few responses of a mask by their rows in the input."""
        at = np.flatnonzero(mask)[:3]
        return describe_rows(self.source_rows[at], self.persons[self.person[at]], self.items[self.item[at]])

    def to_frame(self) -> pd.DataFrame:
        """A long table: `person`, `item`, `response` (the score) and every covariate."""
        covariates = [name for name in self.levels if name not in ("person", "item", "response")]
        response = self.score.astype(int) if self.is_answered else np.nan
        ids = {"person": self.persons[self.person], "item": self.items[self.item], "response": response}
        return pd.concat([pd.DataFrame(ids), self.rows(covariates)[covariates]], axis=1)

    def drop(self, *, items: Iterable[Hashable] = (), persons: Iterable[Hashable] = ()) -> "Responses":
        """The same data without some items or persons, scored as if they had never been read.

        Parameters
        ----------
        items, persons : list
            The ids to remove.

        Returns
        -------
        Responses
        """
        kept = {}
        for role, ids, given in (("person", self.persons, persons), ("item", self.items, items)):
            kept[role] = ~np.isin(np.arange(len(ids)), names.require(ids.tolist(), given, f"{role}s"))
        if not (kept["person"][self.person] & kept["item"][self.item]).any():
            raise DataError("That would drop every response.")
        return self.subset(kept["person"], kept["item"]).settled(settling.settle_on_reading)

    def subset(self, persons: np.ndarray, items: np.ndarray) -> "Responses":
        """The same data for the persons and items marked in two masks."""
        rows = persons[self.person] & items[self.item]
        own = self.responses(rows)
        return replace(
            own,
            person=(np.cumsum(persons, dtype=np.int32) - 1)[own.person],
            item=(np.cumsum(items, dtype=np.int32) - 1)[own.item],
            person_table=_tidied(self.person_table[persons]),
            item_table=_tidied(self.item_table[items]),
            response_table=_tidied(own.response_table),
        )

    def responses(self, rows: np.ndarray | slice) -> "Responses":
        """The same persons and items with only some responses."""
        arrays = {name: getattr(self, name)[rows] for name in ("person", "item", "score", "source_rows")}
        codes = None if self.codes is None else self.codes[rows]
        return replace(
            self,
            **arrays,
            codes=codes,
            response_table=self.response_table.iloc[rows].reset_index(drop=True),
        )

    def item_statistics(self) -> pd.DataFrame:
        """Classical statistics, for a look before fitting.

        Returns
        -------
        pandas.DataFrame
            For each item: `n_responses`, `proportion` (the mean score over the highest possible)
            and `item_rest`, its correlation with how the person did on their other items.
        """
        tops = self.points_table.max(axis=1)
        return classical.item_statistics(self.person, self.item, self.points / tops[self.item], self.items)

    def distractors(self) -> pd.DataFrame:
        """How each option of each item behaves, for data read with ``key=``.

        Returns
        -------
        pandas.DataFrame
            For each item and option: `is_key`, `n_responses`, `proportion`, and `item_rest`, the
            correlation of choosing it with how the person did on their other items.
        """
        is_keyed = self.items.isin(list(self.codebook.rules.key))
        if self.codes is None or not is_keyed.any():
            raise DataError("Distractors need the options chosen: read the raw answers with key=.")
        table = classical.distractors(
            self.person, self.item, self.points, _as_options(self.codes, self.scales), self.items
        )
        return table[table.index.get_level_values("item").isin(self.items[is_keyed])]

    def _summary(self) -> Summary:
        counts = self.counts("person")
        spread = f"{counts.min()} to {counts.max()}" if np.ptp(counts) else str(counts[0])
        labels = dict.fromkeys(
            (", " if scale.is_nominal else " < ").join(map(str, scale.labels)) for scale in self.scales
        )
        facts = {
            "items": listing(self.items, 40),
            "responses": f"{len(self):,} ({spread} a person), {self.n_missing:,} missing",
            "scores": "; ".join(labels) if self.is_answered else "none yet: a design for simulation",
        }
        for level in ("person", "item", "response"):
            if len((table := getattr(self, f"{level}_table")).columns):
                facts[f"{level} covariates"] = listing((describe(table[name]) for name in table), 12)
        return Summary(f"Responses of {len(self.persons):,} persons to {len(self.items):,} items", facts)


def _refuse_lost_omissions(stacked: Stacked, rules: Rules) -> None:
    """Refuse to guess whether NaN is what `omitted=` names, where pandas would have read that text as NaN."""
    lost = [code for code in rules.omitted if folded(code) in ("na", "n/a", "#n/a", "nan", "null")]
    present = set(map(folded, stacked.answers.codes.categories))
    is_stated = {EMPTY, None}.intersection([*rules.missing, *rules.omitted])
    if lost and not is_stated and present.isdisjoint(map(folded, lost)) and stacked.cells.hasnans:
        raise DataError(
            f"omitted= names {lost[0]!r}, which no cell holds, but some are NaN, as pandas reads that text. "
            "If those are the omissions, give omitted=[float('nan')]; if they are not, add missing=['']."
        )


def _as_options(codes: pd.Categorical, scales: list[Scale]) -> pd.Categorical:
    """Codes in their order, with those that differ only in letter case as one, unless a key tells them apart."""
    counts = pd.Series(np.bincount(codes.codes, minlength=len(codes.categories)), codes.categories)
    apart = {folded(code) for scale in scales for code in scale.scores if scale.options and not scale.scores[code]}
    # The key's spelling names an option, or else the commonest does.
    spellings = [*counts.sort_values(kind="stable").index, *(code for scale in scales for code in scale.scores)]
    names_of = {folded(code): code for code in spellings}
    options = [code if folded(code) in apart else names_of[folded(code)] for code in codes.categories]
    order = pd.Index(sorted(set(options), key=lambda code: (isinstance(code, str), code)))
    return pd.Categorical.from_codes(order.get_indexer(options)[codes.codes], order).remove_unused_categories()


def _tidied(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: as_covariate(table[name]) for name in table}, table.index)


def describe(column: pd.Series) -> str:
    """A covariate's name and how a formula will read it."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return f"{column.name} ({len(column.cat.categories):,} levels)"
    return f"{column.name} (numeric)"
