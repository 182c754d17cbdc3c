"""The allow-list for calls in formulas. Only what passes it is ever handed to formulaic to evaluate."""

import ast
import re
from dataclasses import dataclass

from bayesirt.errors import ModelError, ignoring

FUNCTIONS = ("C", "I", "abs", "bs", "center", "exp", "log", "log10", "log2", "poly", "scale", "sqrt")
CONTRASTS = ("Helmert", "Sum", "Treatment", "contr.helmert", "contr.poly", "contr.sum", "contr.treatment")
KEYWORDS = ("base", "center", "contrasts", "degree", "df", "levels", "reference", "scale")

NAME = r"`[^`]+`|[^\W\d][\w.]*"
STRING = r"""'[^'\\\n]*'|"[^"\\\n]*\""""
_PIECE = re.compile(rf"{STRING}|\d[\d.]*(?:[eE][-+]?\d+)?|(?P<name>{NAME})(?P<next>\s*(?:\(|=(?!=)))?")
_ALIAS = re.compile(r"_column_([0-9a-f]+)_")
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub)
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_MAX_DEGREE = 50
_MAX_NODES = 300


def alias(column: str) -> str:
    """An identifier for a column, so that no column's name can be mistaken for code."""
    return f"_column_{column.encode(errors='replace').hex()}_"


def unalias(text: str) -> str:
    """Put the columns' own names back."""
    return _ALIAS.sub(lambda match: bytes.fromhex(match[1]).decode(), text)


def quoted(column: str) -> str:
    """A column as a formula must spell it."""
    return column if column.isidentifier() and column not in (*CONTRASTS, "True", "False") else f"`{column}`"


@dataclass(frozen=True, order=True)
class Factor:
    """A column, or an allowed call on columns, with aliases for their names."""

    code: str

    def __str__(self) -> str:
        return unalias(self.code)

    @property
    def text(self) -> str:
        """As it would be parsed again."""
        return _ALIAS.sub(lambda match: quoted(unalias(match[0])), self.code)

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(unalias(match[0]) for match in _ALIAS.finditer(self.code))

    @property
    def is_column(self) -> bool:
        return bool(_ALIAS.fullmatch(self.code))

    @property
    def categorical_column(self) -> str | None:
        """The column that `C(column, ...)` reads as labels."""
        match = re.match(rf"C\(({_ALIAS.pattern})[,)]", self.code)
        return unalias(match[1]) if match else None

    def renamed(self, names: dict[str, str]) -> "Factor":
        return Factor(_ALIAS.sub(lambda m: alias(names.get(unalias(m[0]), unalias(m[0]))), self.code))


def checked_call(text: str) -> Factor:
    """Accept a call such as ``log(income + 1)``, or raise `ModelError` saying what is not allowed."""

    def hide(match: re.Match[str]) -> str:
        name, following = match["name"], (match["next"] or "").strip()
        if following == "(" and name not in FUNCTIONS + CONTRASTS:
            raise ModelError(f"{name}() is not allowed; formulas may call {', '.join(FUNCTIONS)}")
        if name is None or following or name in (*CONTRASTS, "True", "False"):
            return match[0]
        return alias(name.strip("`"))

    try:
        with ignoring(category=SyntaxWarning):
            tree = ast.parse(_PIECE.sub(hide, text).replace("^", "**"), mode="eval").body
    except ModelError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ModelError(f"cannot read {text}") from error
    if sum(1 for _ in ast.walk(tree)) > _MAX_NODES or not _is_value(tree):
        raise ModelError(f"{text} is not allowed; a call takes columns, numbers, arithmetic and comparisons")
    return Factor(ast.unparse(tree))


def _is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        node = node.operand
    return isinstance(node, ast.Constant) and isinstance(node.value, int | float | str)


def _is_number(node: ast.expr, limit: float = 1e300) -> bool:
    value = getattr(getattr(node, "operand", node), "value", None)
    return _is_literal(node) and isinstance(value, int | float) and abs(value) <= limit


def _is_option(node: ast.expr) -> bool:
    """A later argument of `C`: a list of levels, or a contrast coding."""
    if isinstance(node, ast.List):
        return all(map(_is_literal, node.elts))
    if isinstance(node, ast.Call):
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        return ast.unparse(node.func) in CONTRASTS and all(map(_is_literal, arguments))
    return ast.unparse(node) in CONTRASTS


def _is_value(node: ast.expr) -> bool:
    """Whether a node computes one value for each row. Constants never combine, so none can grow huge."""
    match node:
        case ast.Name(id=name):
            return bool(_ALIAS.fullmatch(name))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _is_value(operand)
        case ast.BinOp(left=left, op=op, right=right) if isinstance(op, _OPERATORS):
            sides = [_is_value(left), _is_value(right)]
            return any(sides) and (sides[0] or _is_number(left)) and (sides[1] or _is_number(right))
        case ast.Compare(left=left, ops=[op], comparators=[right]) if isinstance(op, _COMPARISONS):
            return _is_value(left) and (_is_literal(right) or _is_value(right))
        case ast.Call(func=ast.Name(id=name), args=[first, *rest], keywords=keywords) if name in FUNCTIONS:
            options = [*rest, *(keyword.value for keyword in keywords)]
            limit = _MAX_DEGREE if name in ("bs", "poly") else 1e300
            return (
                _is_value(first)
                and all(keyword.arg in KEYWORDS for keyword in keywords)
                and all(_is_option(o) if name == "C" else _is_number(o, limit) for o in options)
            )
    return False
