"""Tracing a family's definition into tapes, which `fast.machine` runs forwards for values and backwards for gradients.

The definition is called once, with symbols in place of arrays, and each operation on them is written down. What does
not depend on ability comes first, and is computed once for an item rather than at every node.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from bayesirt.families.arrays import NUMPY
from bayesirt.marginal.fast import machine
from bayesirt.marginal.fast.machine import REGISTER_SIZE, Tapes
from bayesirt.model.items import ItemBlock


class _Step(NamedTuple):
    operation: int
    operands: tuple["Symbol", ...] = ()
    number: float = 0.0  # or the column


@dataclass(frozen=True, eq=False)
class Symbol:
    """The result of a step. Ability itself is the one that has none."""

    tracer: "Tracer"
    register: int
    step: _Step | None
    per_ability: bool

    def __add__(self, other: Any) -> "Symbol":
        return self if is_number(other, 0) else self.tracer.apply(machine.ADD, self, other)

    def __sub__(self, other: Any) -> "Symbol":
        return self if is_number(other, 0) else self.tracer.apply(machine.SUBTRACT, self, other)

    def __rsub__(self, other: Any) -> "Symbol":
        return self.tracer.apply(machine.SUBTRACT, other, self)

    def __mul__(self, other: Any) -> "Symbol":
        return self if is_number(other, 1) else self.tracer.apply(machine.MULTIPLY, self, other)

    def __neg__(self) -> "Symbol":
        return 0.0 - self

    __radd__, __rmul__ = __add__, __mul__


def is_number(value: Any, number: float) -> bool:
    return isinstance(value, Real) and value == number


class Tracer:
    """Writes down one block's steps, each distinct one once."""

    def __init__(self) -> None:
        self.ability = Symbol(self, machine.ABILITY, None, per_ability=True)
        self.symbols: dict[_Step, Symbol] = {}
        self.n_registers = 1
        operations = {
            "exp": machine.EXP,
            "log": machine.LOG,
            "softplus": machine.SOFTPLUS,
            "log1mexp": machine.LOG1MEXP,
            "larger": machine.LARGER,
        }
        self.xp = SimpleNamespace(**{name: partial(self._function, name, code) for name, code in operations.items()})

    def _function(self, name: str, operation: int, *operands: Any) -> Any:
        is_traced = any(isinstance(operand, Symbol) for operand in operands)
        return self.apply(operation, *operands) if is_traced else float(getattr(NUMPY, name)(*operands))

    def record(self, step: _Step, per_ability: bool = False) -> Symbol:
        if step not in self.symbols:
            self.symbols[step] = Symbol(self, self.n_registers * REGISTER_SIZE, step, per_ability)
            self.n_registers += 2 if step.operation == machine.SOFTPLUS else 1
        return self.symbols[step]

    def symbol(self, value: Any, per_ability: bool) -> Symbol:
        """A number or a symbol as a symbol, spread over the batch if need be."""
        symbol = value if isinstance(value, Symbol) else self.record(_Step(machine.NUMBER, number=float(value)))
        return self.record(_Step(machine.SPREAD, (symbol,)), True) if per_ability > symbol.per_ability else symbol

    def column(self, number: int) -> Symbol:
        """One of the item's columns."""
        return self.record(_Step(machine.COLUMN, number=number))

    def apply(self, operation: int, *operands: Any) -> Any:
        if not all(isinstance(operand, Symbol | Real) for operand in operands):
            return NotImplemented  # so the other operand's own method is tried
        per_ability = any(isinstance(operand, Symbol) and operand.per_ability for operand in operands)
        if per_ability and operation == machine.LOG1MEXP:
            raise NotImplementedError("The machine has log1mexp only for what does not depend on ability.")
        return self.record(_Step(operation, tuple(self.symbol(value, per_ability) for value in operands)), per_ability)


def _needed(results: Sequence[Symbol]) -> list[Symbol]:
    """The symbols that the results depend on, in an order in which they can be computed."""
    found, waiting = set(), list(results)
    while waiting:
        if (symbol := waiting.pop()) not in found and symbol.step is not None:
            found.add(symbol)
            waiting += symbol.step.operands
    return sorted(found, key=lambda symbol: (symbol.per_ability, symbol.register))


def _record_of(symbol: Symbol) -> tuple[int, int, int, int, float]:
    """A step with the fields of `machine.STEP`."""
    assert symbol.step is not None
    operation, operands, number = symbol.step
    left, right = [*(operand.register for operand in operands), 0, 0][:2]
    if operation == machine.COLUMN:
        left = int(number)
    if operation == machine.SOFTPLUS:
        right = symbol.register + REGISTER_SIZE
    return operation, symbol.register, left, right, number


def add_steps(steps: list[Any], results: Sequence[Symbol]) -> tuple[int, int, int]:
    """Write down the steps behind some results. Returns the first fields of their `machine.TAPE`."""
    symbols, start = _needed(results), len(steps)
    steps += map(_record_of, symbols)
    return start, start + sum(not symbol.per_ability for symbol in symbols), len(steps)


def trace(blocks: Sequence[ItemBlock], columns: Sequence[str], shift: str | None, cell_blocks: np.ndarray) -> Tapes:
    """The tapes for item cells in these blocks.

    `columns` names the predictors in the item table. That called `shift`, if any, is added to ability.
    """
    steps: list[tuple[int, int, int, int, float]] = []
    tapes: list[Any] = []
    first_tapes, n_registers = [], 1
    for block in blocks:
        tracer = Tracer()

        def column(name: str, tracer: Tracer = tracer) -> Symbol:
            return tracer.column(columns.index(name))

        item, ability = block.item(tracer.xp, column), tracer.ability + (column(shift) if shift else 0.0)
        log_p = [tracer.symbol(value, per_ability=True) for value in block.family.log_probabilities(item, ability)]
        sharpness = tracer.symbol(block.family.sharpness(item), per_ability=False)
        first_tapes.append(len(tapes))
        for results in ([sharpness], log_p, *([result] for result in log_p)):
            tapes.append((*add_steps(steps, results), results[0].register))
        n_registers = max(n_registers, tracer.n_registers)
    first_tape = np.array(first_tapes, dtype=int)[cell_blocks]
    return machine.tapes_of(steps, tapes, first_tape, n_registers)
