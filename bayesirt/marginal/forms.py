"""A family's definition, rearranged into the one form that is quick to evaluate at each person's own nodes.

Whatever the family, the log-probability of a score is

    constant + sum over factors of  power * log(1 + sum over the factor's terms of exp(slope * seen + intercept))

where `seen` is discrimination times ability, or ability itself for a family that `reads_ability`. The form is found by
calling the definition on symbols. Its numbers belong to the item alone, so a tape computes them, once for each row.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bayesirt.families.base import DISCRIMINATION
from bayesirt.marginal.fast import machine
from bayesirt.marginal.fast.inputs import RowTapes
from bayesirt.marginal.fast.tiles import FACTOR, FORM, NO_TERM, Forms
from bayesirt.marginal.tape import Tracer, add_steps, is_number
from bayesirt.model.design import Design
from bayesirt.model.items import ItemBlock
from bayesirt.model.loadings import Seen


class _Line(NamedTuple):
    """Each part is a number, or a symbol of the item's."""

    slope: Any
    intercept: Any

    def plus(self, other: "_Line", times: float = 1.0) -> "_Line":
        return _Line(*(0.0 if times == -1 and a is b else a + times * b for a, b in zip(self, other, strict=True)))


_ZERO = _Line(0.0, 0.0)


@dataclass(frozen=True, eq=False)
class _Curve:
    """A line in ability, plus multiples of the logs of sums of exponentials of lines."""

    line: _Line
    logs: dict[tuple[_Line, ...], float]

    def plus(self, other: Any, times: float) -> "_Curve":
        other = other if isinstance(other, _Curve) else _Curve(_Line(0.0, other), {})
        logs = {key: self.logs.get(key, 0) + times * other.logs.get(key, 0) for key in self.logs | other.logs}
        return _Curve(self.line.plus(other.line, times), {key: power for key, power in logs.items() if power})

    @property
    def straight(self) -> _Line:
        if self.logs:
            raise NotImplementedError("Only a line in ability can be multiplied, or be an exponent.")
        return self.line

    def __add__(self, other: Any) -> "_Curve":
        return self.plus(other, 1.0)

    def __sub__(self, other: Any) -> "_Curve":
        return self.plus(other, -1.0)

    def __neg__(self) -> "_Curve":
        return _Curve(_ZERO, {}) - self

    def __rsub__(self, other: Any) -> "_Curve":
        return -self + other

    def __mul__(self, other: Any) -> "_Curve":
        return _Curve(_Line(*(0.0 if is_number(part, 0) else part * other for part in self.straight)), {})

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class _Exponentials:
    """A sum of the exponentials of lines."""

    lines: tuple[_Line, ...]

    def __add__(self, other: Any) -> "_Exponentials":
        if isinstance(other, _Exponentials):
            return _Exponentials(self.lines + other.lines)
        return self if other == 0 else _Exponentials((*self.lines, _Line(0.0, math.log(other))))

    __radd__ = __add__


def _backend(tracer: Tracer) -> SimpleNamespace:
    """The tracer's functions, extended to what depends on ability."""
    of_curves = {
        "exp": lambda curve: _Exponentials((curve.straight,)),
        "log": lambda total: _Curve(_ZERO, {total.lines: 1.0}),
        "softplus": lambda curve: _Curve(_ZERO, {(_ZERO, curve.straight): 1.0}),
        "larger": lambda *_: 0.0,  # it only keeps exponentials in range, which the kernel sees to
    }

    def either(name: str, *operands: Any) -> Any:
        has_ability = any(isinstance(operand, _Curve | _Exponentials) for operand in operands)
        return (of_curves[name] if has_ability else getattr(tracer.xp, name))(*operands)  # type: ignore[operator]

    return SimpleNamespace(**{name: partial(either, name) for name in vars(tracer.xp)})


class _Factor(NamedTuple):
    power: float
    terms: list[_Line]

    @property
    def shape(self) -> tuple[float, int]:
        return self.power, len(self.terms)

    @property
    def is_logistic(self) -> bool:
        return len(self.terms) == 1 and any(is_number(self.terms[0].slope, sign) for sign in (1, -1))


def _factorised(curve: _Curve) -> tuple[Any, list[_Factor]]:
    """The constant and the factors. Each sum is divided by one of its terms, chosen so that the line's slope goes."""
    line, factors = curve.line, []
    for lines, power in curve.logs.items():
        wanted = line.slope if power == -1 else 0.0
        pivot = next(at for slope in (wanted, 0.0) for at, its in enumerate(lines) if its.slope == slope)
        factors.append(_Factor(power, [its.plus(lines[pivot], -1) for at, its in enumerate(lines) if at != pivot]))
        line = line.plus(lines[pivot], power)
    if not is_number(line.slope, 0) or any(abs(factor.power) != 1 for factor in factors):
        raise NotImplementedError("These probabilities are no ratio of sums of exponentials.")
    return line.intercept, factors


class _Form(NamedTuple):
    """See `FORM`."""

    shapes: tuple[tuple[float, int], ...]  # of the factors that any score needs
    has_logit: bool
    is_logistic: bool


class _Traced(NamedTuple):
    """The items of one block that are on as many traits."""

    form: _Form
    records: list[list[Any]]  # for each score, its fields


def _traced(design: Design, block: ItemBlock, n_traits: int, tracer: Tracer, columns: Sequence[str]) -> _Traced:
    def column(name: str) -> Any:
        return tracer.column(columns.index(name))

    xp, (weights, value_of) = _backend(tracer), Seen([1.0, *[0.0] * (design.latent.n_layers - 1)], column)
    if (loadings := design.latent.loadings) is not None and n_traits > 1:
        weights, value_of = loadings.seen(xp, column, n_traits)
    item = block.item(xp, value_of)
    if not block.family.reads_ability:
        weights = [weight * item.discrimination for weight in weights]
        item = replace(item, parameters={n: its for n, its in item.parameters.items() if n != DISCRIMINATION.name})

    scores = [_factorised(curve) for curve in block.family.log_probabilities(item, _Curve(_Line(1.0, 0.0), {}))]
    needed = Counter[tuple[float, int]]()
    for _, factors in scores:
        needed |= Counter(factor.shape for factor in factors)
    records = []
    for constant, factors in scores:
        terms: list[_Line] = []
        for shape, count in needed.items():
            present = [term for factor in factors if factor.shape == shape for term in factor.terms]
            terms += present + [_Line(0.0, NO_TERM)] * (count * shape[1] - len(present))
        records.append([constant, *weights, *(term.intercept for term in terms), *(term.slope for term in terms)])
    is_logistic = all(factor.is_logistic for _, factors in scores for factor in factors)
    return _Traced(_Form(tuple(needed.elements()), not block.family.reads_ability, is_logistic), records)


def trace_forms(design: Design, columns: Sequence[str], cell_items: np.ndarray) -> tuple[Forms, RowTapes, np.ndarray]:
    """The forms, the tapes that give each row's record, and each item cell's form.

    `columns` names the predictors in the item table, and `cell_items` is the item of each of its cells.
    """
    kinds = np.column_stack([design.item_blocks, design.item_trait_counts])
    kinds, kind_of_item = np.unique(kinds, axis=0, return_inverse=True)
    tracers = [Tracer() for _ in kinds]
    traced = [
        _traced(design, design.items.blocks[number], n_traits, tracer, columns)
        for (number, n_traits), tracer in zip(kinds.tolist(), tracers, strict=True)
    ]
    n_fields = 4 * math.ceil(max(len(kind.records[0]) for kind in traced) / 4)
    steps, tapes, results, forms, factors = ([] for _ in range(5))  # type: ignore[var-annotated]
    distinct = list(dict.fromkeys(kind.form for kind in traced))
    for shapes, has_logit, is_logistic in distinct:
        forms.append((len(factors), len(factors) + len(shapes), sum(n for _, n in shapes), has_logit, is_logistic))
        factors += shapes
    for kind, tracer in zip(traced, tracers, strict=True):
        fields = (field for record in kind.records for field in [*record, *[0.0] * (n_fields - len(record))])
        symbols = [tracer.symbol(field, per_ability=False) for field in fields]
        tapes.append((*add_steps(steps, symbols), len(results)))
        results += [symbol.register for symbol in symbols]

    n_registers, kind_of_cell = max(tracer.n_registers for tracer in tracers), kind_of_item[cell_items]
    of_cells = machine.tapes_of(steps, tapes, kind_of_cell, n_registers)
    form_of_kind = np.array([distinct.index(kind.form) for kind in traced])
    return (
        Forms(np.array(forms, FORM), np.array(factors, FACTOR), n_fields, first_term=1 + design.latent.n_layers),
        RowTapes(of_cells, np.array(results)),
        form_of_kind[kind_of_cell],
    )
