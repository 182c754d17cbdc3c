"""A parser for lme4's formula notation. It evaluates nothing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NoReturn

from bayesirt.errors import ModelError
from bayesirt.formula.expressions import NAME, STRING, Factor, alias, checked_call, quoted

MAX_LENGTH = 10_000
MAX_DEPTH = 50
MAX_COLUMNS = 10_000

type Product = tuple[Factor, ...]

_TOKEN = re.compile(rf"\s*({NAME}|\d+|\|\||\*\*|\S|$)")


@dataclass(frozen=True)
class RandomPart:
    """One `(x | g)`, or `(x | id | g)`."""

    intercept: bool
    products: tuple[Product, ...]
    group: tuple[str, ...]
    correlated: bool
    block_id: str = ""  # terms of one group that have the same correlate, across formulas

    @property
    def text(self) -> str:
        bar = f"|{self.block_id}|" if self.block_id else "|" if self.correlated else "||"
        return f"({Formula(self.intercept, self.products).text}{bar}{':'.join(map(quoted, self.group))})"


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `intercept` is None where it says neither 0 nor 1."""

    intercept: bool | None = None
    products: tuple[Product, ...] = ()
    random: tuple[RandomPart, ...] = field(default=())

    @property
    def columns(self) -> frozenset[str]:
        inner = [product for part in self.random for product in part.products]
        return columns_of([*self.products, *inner]).union(*(part.group for part in self.random))

    @property
    def text(self) -> str:
        """A spelling that parses to this formula."""
        constant = [] if self.intercept is None else [str(int(self.intercept))]
        products = [":".join(factor.text for factor in product) for product in self.products]
        return " + ".join([*constant, *products, *(part.text for part in self.random)])


def columns_of(products: Iterable[Product]) -> frozenset[str]:
    """The data columns that some terms read."""
    return frozenset(column for product in products for factor in product for column in factor.columns)


def label(product: Product) -> str:
    """A term as the user would write it."""
    return ":".join(map(str, product)) or "Intercept"


def parse(text: str, parameter: str = "the", names: dict[str, str] | None = None) -> Formula:
    """Parse a formula, renaming columns by `names`, or raise `ModelError` pointing at the fault."""
    if not isinstance(text, str):
        raise ModelError(f"The {parameter} formula must be text, such as '1 + (1|item)', not {text!r}.")
    if len(text) > MAX_LENGTH:
        raise ModelError(f"The {parameter} formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    parser = _Parser(text, parameter, names or {})
    parser.take("~")
    formula = parser.sum()
    if parser.peek():
        parser.fail("a | needs brackets, as in (1|item)" if "|" in parser.peek() else "expected + or the end")
    return formula


class _Parser:
    """Recursive descent, from the loosest operator to the tightest: ``+ -``, ``* /``, ``:``, ``^``."""

    def __init__(self, text: str, parameter: str, names: dict[str, str]) -> None:
        self.text, self.parameter, self.names = text, parameter, names
        self.at = self.depth = self.made = 0

    def fail(self, problem: str) -> NoReturn:
        at = len(self.text) - len(self.text[self.at :].lstrip())
        start = max(at - 60, 0)
        shown = re.sub(r"\s", " ", self.text[start : at + 40])
        raise ModelError(
            f"Cannot read the {self.parameter} formula at character {at + 1}: {problem}.\n"
            f"    {shown}\n    {' ' * (at - start)}^"
        )

    def _next(self) -> re.Match[str]:
        match = _TOKEN.match(self.text, self.at)
        assert match is not None  # the pattern also matches the end of the text
        return match

    def peek(self) -> str:
        return self._next()[1]

    def take(self, *tokens: str) -> str:
        """Consume the next token if it is one of these."""
        match = self._next()
        if match[1] not in tokens:
            return ""
        self.at = match.end()
        return match[1]

    def sum(self) -> Formula:
        intercept, products, random = None, dict[frozenset[Factor], Product](), list[RandomPart]()
        sign = self.take("+", "-") or "+"
        while sign:
            part = self.product()
            if part.intercept is not None:
                intercept = part.intercept == (sign == "+")
            if sign == "-" and part.random:
                self.fail("a random term cannot be subtracted")
            random += part.random
            for product in part.products:
                if sign == "+":
                    products.setdefault(frozenset(product), product)
                else:
                    products.pop(frozenset(product), None)
            sign = self.take("+", "-")
        return Formula(intercept, tuple(products.values()), tuple(random))

    def product(self) -> Formula:
        left = self.interaction()
        while operator := self.take("*", "/"):
            right = self.interaction()
            if operator == "*":
                added = (*right.products, *self.cross(left, right))
            else:
                whole = tuple(dict.fromkeys(factor for product in left.products for factor in product))
                added = self.cross(Formula(left.intercept, (whole,), left.random), right)
            left = Formula(products=_distinct((*left.products, *added)))
        return left

    def interaction(self) -> Formula:
        left = self.power()
        while self.take(":"):
            left = Formula(products=self.cross(left, self.power()))
        return left

    def power(self) -> Formula:
        base = result = self.atom()
        if self.take("^", "**"):
            if not (order := self.take(*"123456789")):
                self.fail("expected a power from 1 to 9")
            for _ in range(int(order) - 1):
                result = Formula(products=_distinct((*result.products, *self.cross(result, base))))
        return result

    def cross(self, left: Formula, right: Formula) -> tuple[Product, ...]:
        if left.random or right.random or left.intercept is not None or right.intercept is not None:
            self.fail("only columns can be crossed, not 0, 1 or a random term")
        self.made += len(left.products) * len(right.products)
        if self.made > MAX_COLUMNS:
            self.fail(f"it expands to more than {MAX_COLUMNS:,} columns")
        return _distinct(tuple(dict.fromkeys(a + b)) for a in left.products for b in right.products)

    def atom(self) -> Formula:
        if constant := self.take("0", "1"):
            return Formula(intercept=constant == "1")
        if self.take("("):
            return self.bracket()
        name = self.peek()
        if not re.fullmatch(NAME, name):
            self.fail("expected a column, 0, 1 or (")
        end = self._next().end()
        factor = Factor(alias(name.strip("`")))
        if self.text[end:].lstrip().startswith("("):
            end = self.closing(end)
            try:
                factor = checked_call(self.text[self.at : end].strip())
            except ModelError as error:
                self.fail(str(error))
        self.at = end
        return Formula(products=((factor.renamed(self.names),),))

    def closing(self, start: int) -> int:
        """Where the call whose bracket opens after `start` ends."""
        depth = 0
        for match in re.compile(rf"{STRING}|`[^`]+`|[()]").finditer(self.text, start):
            depth += {"(": 1, ")": -1}.get(match[0], 0)
            if depth + self.depth > MAX_DEPTH:
                self.fail(f"brackets nest more than {MAX_DEPTH} deep")
            if depth == 0:
                return match.end()
        self.fail("this call has no closing bracket")

    def bracket(self) -> Formula:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"brackets nest more than {MAX_DEPTH} deep")
        inner = self.sum()
        if bar := self.take("|", "||"):
            block_id = self.block_id() if bar == "|" else ""
            inner = self.random(inner, self.sum(), bar == "|", block_id)
        if not self.take(")"):
            self.fail("expected )")
        self.depth -= 1
        return inner

    def block_id(self) -> str:
        """The name or number between two bars, as in brms, if there is one."""
        match = re.compile(r"\s*(\w+)\s*\|(?!\|)", re.ASCII).match(self.text, self.at)
        self.at = match.end() if match else self.at
        return match[1] if match else ""

    def random(self, effects: Formula, groups: Formula, correlated: bool, block_id: str) -> Formula:
        intercept = effects.intercept is not False
        if effects.random or not (intercept or effects.products):
            self.fail("the left of | needs 1 or columns")
        plain = all(factor.is_column for product in groups.products for factor in product)
        if groups.random or groups.intercept is not None or not (groups.products and plain):
            self.fail("the right of | needs grouping columns, such as school, a:b or a/b")
        parts = (
            RandomPart(intercept, effects.products, tuple(map(str, g)), correlated, block_id) for g in groups.products
        )
        return Formula(random=tuple(parts))


def _distinct(products: Iterable[Product]) -> tuple[Product, ...]:
    seen: dict[frozenset[Factor], Product] = {}
    for product in products:
        seen.setdefault(frozenset(product), product)
    return tuple(seen.values())
