"""Replaces those of Jinja's filters and tests that guess. Its `float` makes 0.0 of any text."""

from collections.abc import Callable, Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from functools import partial, wraps
from typing import Any

from jinja2 import Environment, Undefined, filters, pass_environment

from activities.admission.rendering.operators import compare, printf
from activities.admission.rendering.values import (
    Misused,
    Unreadable,
    rounded,
    to_decimal,
    to_float,
    whole_number,
)

_ROUNDINGS = {"common": ROUND_HALF_UP, "ceil": ROUND_CEILING, "floor": ROUND_FLOOR}


def _float(value: Any, default: Any = None) -> float:
    """`default` is taken and never used, here and in `_int`."""
    return float(value) if isinstance(value, bool) else to_float(value)


def _int(value: Any, default: Any = None, base: int = 10) -> int:
    if isinstance(value, str) and base != 10:
        return int(value, base)
    return int(value) if isinstance(value, bool) else whole_number(value)


def _of_the_same_type(result: Decimal, *values: Any) -> Any:
    """So that a JSON number prints as it does in Jinja. Text gives a decimal."""
    kinds = set(map(type, values))
    if kinds <= {int, bool}:
        return int(result)
    return float(result) if kinds <= {int, bool, float} else result


def _round(value: Any, precision: int = 0, method: str = "common") -> Any:
    if method not in _ROUNDINGS:
        raise Misused("round takes the method common, ceil or floor")
    result = rounded(to_decimal(value), precision, _ROUNDINGS[method])
    return _of_the_same_type(result, value)


def _abs(value: Any) -> Any:
    return _of_the_same_type(abs(to_decimal(value)), value)


@pass_environment
def _sum(environment: Environment, items: Any, attribute: Any = None, start: Any = 0) -> Any:
    values = [start, *map(filters.make_attrgetter(environment, attribute), _listed(items))]
    if isinstance(start, list):
        return [item for value in values for item in value]
    numbers = (Decimal(one) if isinstance(one, bool) else to_decimal(one) for one in values)
    return _of_the_same_type(sum(numbers, Decimal(0)), *values)


def _listed(items: Iterable[Any]) -> Iterable[Any]:
    if isinstance(items, str):  # the largest of "129" is not 9
        raise Unreadable(items, "is text, and not a list")
    return items


def _of_a_list(stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def checked(environment: Environment, items: Any, *args: Any, **options: Any) -> Any:
        return stock(environment, _listed(items), *args, **options)

    return checked


def _format(pattern: Any, *args: Any, **named: Any) -> str:
    if args and named:
        raise Misused("format takes values by position or by name")
    return printf(pattern if isinstance(pattern, str) else str(pattern), named or args)


def _items(mapping: Any) -> Any:
    if isinstance(mapping, Undefined):  # Jinja would take it for an empty one
        mapping._fail_with_undefined_error()
    return filters.do_items(mapping)


def _file_size(value: Any, binary: bool = False) -> str:
    return filters.do_filesizeformat(to_float(value), binary)


FILTERS: dict[str, Callable[..., Any]] = {
    "abs": _abs,
    "filesizeformat": _file_size,
    "float": _float,
    "format": _format,
    "int": _int,
    "items": _items,
    "max": _of_a_list(filters.do_max),
    "min": _of_a_list(filters.do_min),
    "round": _round,
    "sum": _sum,
}

_COMPARISONS = {
    "eq": ("==", "eq", "equalto"),
    "ne": ("!=", "ne"),
    "lt": ("<", "lt", "lessthan"),
    "lteq": ("<=", "le"),
    "gt": (">", "gt", "greaterthan"),
    "gteq": (">=", "ge"),
    "in": ("in",),
}
TESTS: dict[str, Callable[..., bool]] = {
    **{test: partial(compare, name) for name, tests in _COMPARISONS.items() for test in tests},
    "even": lambda value: to_decimal(value) % 2 == 0,
    "odd": lambda value: abs(to_decimal(value)) % 2 == 1,
    "divisibleby": lambda value, num: to_decimal(value) % to_decimal(num) == 0,
}
