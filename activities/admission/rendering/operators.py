"""Arithmetic and comparisons. In Python, "12" * 2 is "1212", "0" != 0, and "9" > "10"."""

import operator
import re
from collections.abc import Callable, Mapping
from datetime import date
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from activities.admission.rendering.values import (
    Misused,
    Text,
    Unreadable,
    as_instants,
    in_full,
    is_number,
    looks_like_a_number,
    rounded,
    to_decimal,
    to_moment,
    whole_number,
)

_ORDERINGS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}
_PLACEHOLDER = re.compile(
    r"%(?:\((?P<name>[^)]*)\))?(?P<form>[-+ #0]*\d*(?:\.(?P<places>\d+))?(?P<kind>.?))"
)


def _floor_division(left: Decimal, right: Decimal) -> Decimal:
    return (left / right).to_integral_value(ROUND_FLOOR)


_IN_DECIMALS: dict[str, Callable[[Decimal, Decimal], Decimal]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "//": _floor_division,
    "%": lambda left, right: left - right * _floor_division(left, right),
}
SIGNS = frozenset(_IN_DECIMALS)


def calculate(sign: str, left: Any, right: Any) -> Any:
    """Returns `NotImplemented` if this is no arithmetic, or if Python's own is exact."""
    if sign == "%" and isinstance(left, str) and "%" in left:
        return printf(left, right)
    if sign == "+" and isinstance(left, str) and isinstance(right, str):
        if looks_like_a_number(left) and looks_like_a_number(right):
            raise Unreadable(left, "is text, so + is ambiguous. Add with decimal, or join with ~")
        return NotImplemented
    kinds = {type(left), type(right)}
    if kinds <= {int, bool} or not all(
        isinstance(one, str) or is_number(one) for one in (left, right)
    ):
        return NotImplemented
    result = _IN_DECIMALS[sign](to_decimal(left), to_decimal(right))
    return float(result) if kinds <= {int, float} else in_full(result)


def compare(name: str, left: Any, right: Any) -> bool:
    """`name` is Jinja's for the operator, such as `lteq`."""
    if name in ("in", "notin"):
        if isinstance(right, list | tuple | range | dict):
            items = list(right)
            found = left in items or any(compare("eq", left, item) for item in items)
        else:
            found = left in right
        return found == (name == "in")
    left, right = _alike(left, right, ordered=name in _ORDERINGS)
    if name in _ORDERINGS:
        return bool(_ORDERINGS[name](left, right))
    return bool(left == right) == (name == "eq")


def _alike(left: Any, right: Any, *, ordered: bool) -> tuple[Any, Any]:
    pair = (left, right)
    if all(isinstance(one, str) for one in pair):
        if ordered and any(map(looks_like_a_number, pair)):
            return to_decimal(left), to_decimal(right)
        if ordered:
            return as_instants(left, right) or pair
    elif not ordered and any(map(_is_the_authors_word, pair)):
        return pair
    elif all(isinstance(one, str) or is_number(one) for one in pair):
        return to_decimal(left), to_decimal(right)
    elif any(isinstance(one, str) for one in pair):
        if any(isinstance(one, bool) for one in pair):
            return _to_boolean(left), _to_boolean(right)
        if any(isinstance(one, date) for one in pair):
            return to_moment(left), to_moment(right)
    return pair


def _is_the_authors_word(value: Any) -> bool:
    """As in `seats != "unlimited"`. It is not a number that a caller wrote badly."""
    if not isinstance(value, str) or isinstance(value, Text):
        return False
    return not re.search(r"\d|^(true|false)$", value, re.IGNORECASE)


def _to_boolean(value: Any) -> bool:
    if (word := str(value).lower()) not in ("true", "false", "1", "0"):
        raise Unreadable(value, "is not true or false")
    return word in ("true", "1")


def printf(pattern: str, given: Any) -> str:
    """Python's `pattern % given`, with each value read as its placeholder needs."""
    placeholders = [one for one in _PLACEHOLDER.finditer(pattern) if one["kind"] != "%"]
    if isinstance(given, Mapping) and any(one["name"] for one in placeholders):
        values = [given[one["name"]] for one in placeholders]
        unnamed = _PLACEHOLDER.sub(r"%\g<form>", pattern)
        pattern = type(pattern)(unnamed)  # safe HTML stays safe
    else:
        values = list(given) if isinstance(given, tuple) else [given]
    if len(values) != len(placeholders):
        raise Misused("format takes one value for each % in its pattern. Write %% for the sign")
    return pattern % tuple(_fitted(*pair) for pair in zip(values, placeholders, strict=True))


def _fitted(value: Any, placeholder: re.Match[str]) -> Any:
    kind = placeholder["kind"].lower()
    if kind in ("d", "i", "u", "x", "o"):
        return whole_number(value)
    if kind == "f":
        number = rounded(to_decimal(value), int(placeholder["places"] or 6))
        if Decimal(str(float(number))) != number:
            raise Unreadable(value, "has more digits than %f can print. Use the filter number")
        return float(number)
    return float(to_decimal(value)) if kind in ("e", "g") else value
