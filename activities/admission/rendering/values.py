"""Reads numbers and dates from a request's variables, where most arrive as text."""

import math
import re
from contextlib import suppress
from datetime import date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any, NoReturn, Self, SupportsIndex

from jinja2 import StrictUndefined, Undefined

_MOST_DIGITS = 40
ARITHMETIC = Context(prec=2 * _MOST_DIGITS, rounding=ROUND_HALF_UP)

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d\d?)?", re.ASCII)
_LIKE_A_NUMBER = re.compile(r"[-+−($€£¥\s]*\.?\d[\d.,'’/\s]*[-)%$€£¥]?")
_THOUSANDS_OR_FRACTION = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FALSE = re.compile(r"false|-?0(\.0+)?", re.IGNORECASE)
_NUMBER_FORMAT = re.compile(r"[+0].*|.*[,_dfFeEgG%]")  # as in {:05} or {:,.2f}
_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?", re.ASCII)
_DAY_AND_MONTH = re.compile(r"(0?[1-9]|1[0-2])[./-](0?[1-9]|1[0-2])[./-]\d{2,4}\b")


class Unreadable(Exception):
    """The problem never quotes the value."""

    def __init__(self, value: Any, problem: str) -> None:
        if isinstance(value, Undefined):
            value._fail_with_undefined_error()
        self.variable = value._variable if isinstance(value, Text) else None
        self.problem = problem


class Misused(Exception):
    """The template gives a filter an argument that it does not take."""


class Missing(StrictUndefined):
    """Fails also where Jinja would print the word Undefined, as inside a list."""

    __slots__ = ()

    def __repr__(self) -> NoReturn:
        self._fail_with_undefined_error()

    @property
    def _undefined_message(self) -> str:
        if isinstance(text := self._undefined_obj, Text):
            hint = ". For a date, use the filter date" * bool(_ISO_MOMENT.fullmatch(text))
            return f"{text._variable} is text, and has no {self._undefined_name!r}{hint}"
        return super()._undefined_message


class Text(str):
    """A variable's text. It may stand for a number or a boolean, as a `Decimal` or a cell does."""

    _variable: str  # the underscore hides it from templates

    @classmethod
    def _of(cls, text: str, variable: str) -> Self:
        made = cls(text)
        made._variable = variable
        return made

    def __bool__(self) -> bool:
        return len(self) > 0 and not _FALSE.fullmatch(self)

    def __format__(self, spec: str) -> str:
        """As text, 42 in the format {:05} is 42000."""
        if not _NUMBER_FORMAT.fullmatch(spec):
            return super().__format__(spec)
        return format(whole_number(self) if spec.endswith("d") else to_decimal(self), spec)

    def __lt__(self, other: Any) -> bool:
        left, right = self._for_sorting(other)
        return bool(left < right)

    def __gt__(self, other: Any) -> bool:
        left, right = self._for_sorting(other)
        return bool(left > right)

    def _for_sorting(self, other: Any) -> tuple[Any, Any]:
        """As text, 10 is less than 9."""
        if is_number(other) or (looks_like_a_number(self) and looks_like_a_number(other)):
            return to_decimal(self), to_decimal(other)
        plain = str.__str__(other) if isinstance(other, str) else other
        return as_instants(self, other) or (str.__str__(self), plain)

    # Text that a template has tidied keeps these rules. Jinja's sort, min and max call `lower`.
    def __str__(self) -> str:
        return self

    def lower(self) -> Self:
        return self._of(super().lower(), self._variable)

    def strip(self, chars: str | None = None, /) -> Self:
        return self._of(super().strip(chars), self._variable)

    def replace(self, old: str, new: str, /, count: SupportsIndex = -1) -> Self:
        return self._of(super().replace(old, new, count), self._variable)

    def split(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return [self._of(piece, self._variable) for piece in super().split(sep, maxsplit)]


class Cell(Text):
    """Text from a CSV file. A spreadsheet may have written a thousand as 1.000."""


def for_template(value: Any, kind: type[Text], variable: str | None = None) -> Any:
    """A null is a missing variable, and must not reach a customer as the word None."""
    if isinstance(value, str):
        return kind._of(value, variable or "")
    if isinstance(value, dict):
        return {
            name: for_template(item, kind, variable or name)
            for name, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        missing = Missing(hint="a list holds null")
        return [missing if item is None else for_template(item, kind, variable) for item in value]
    return value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def looks_like_a_number(value: Any) -> bool:
    """Text that a person would take for a number, whether or not it can be read."""
    return isinstance(value, str) and bool(_LIKE_A_NUMBER.fullmatch(value))


def to_decimal(value: Any) -> Decimal:
    if isinstance(value, str):
        number = _written_number(value)
    elif isinstance(value, float) and math.ulp(value) > 0.01:
        raise Unreadable(value, "is too large for a JSON number to hold exactly. Send it as text")
    elif is_number(value):
        number = Decimal(str(value))  # the digits that a float was written with
    else:
        raise Unreadable(value, "is not a number")
    if not number.is_finite() or number.adjusted() >= _MOST_DIGITS:
        raise Unreadable(value, "is too large a number")
    return number


def _written_number(value: str) -> Decimal:
    text = value.strip()
    fix = "Write it like 1234.50, or name its locale in the template with read_number"
    if _THOUSANDS_OR_FRACTION.fullmatch(text) and ("," in text or isinstance(value, Cell)):
        mark = "comma" if "," in text else "point"
        raise Unreadable(value, f"is ambiguous: its {mark} may mark thousands or decimals. {fix}")
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if looks_like_a_number(text):
        raise Unreadable(value, f"is a number with separators or symbols. {fix}")
    raise Unreadable(value, "is not a number")


def to_float(value: Any) -> float:
    number = to_decimal(value)
    if isinstance(value, str) and Decimal(str(float(number))) != number:
        raise Unreadable(value, "has more digits than a float holds. Use the filter decimal")
    return float(number)


def whole_number(value: Any) -> int:
    """A number is cut, as the template asks. Text with a fraction is a different value."""
    number = to_decimal(value)
    if isinstance(value, str) and number != int(number):
        raise Unreadable(value, "is not a whole number. Use the filter round first")
    return int(number)


def rounded(number: Decimal, places: int, rounding: str = ROUND_HALF_UP) -> Decimal:
    """Never a negative zero."""
    return in_full(number.quantize(Decimal(1).scaleb(-places), rounding) + 0)


def in_full(number: Decimal) -> Decimal:
    """1000, where arithmetic gave 1E+3."""
    return Decimal(f"{number:f}")


def to_moment(value: Any) -> date:
    """A `datetime` if the value has a time of day."""
    if isinstance(value, date):
        return value
    text = value.strip() if isinstance(value, str) else ""
    if found := _ISO_MOMENT.fullmatch(text):
        with suppress(ValueError):
            return (datetime if found[1] else date).fromisoformat(text)
        raise Unreadable(value, "is not a date and time that exists")
    fix = "Write it like 2027-01-31, or name its form in the template with read_date"
    if _DAY_AND_MONTH.match(text):
        raise Unreadable(value, f"is ambiguous: the day or the month may come first. {fix}")
    raise Unreadable(value, f"is not an ISO 8601 date. {fix}")


def as_instants(*pair: Any) -> tuple[date, date] | None:
    """Two times with offsets, whose order as text can be wrong. None for any other pair."""
    texts = [one.upper() for one in pair if isinstance(one, str)]  # sorting has lowered them
    if all(map(_ISO_MOMENT.fullmatch, texts)):
        with suppress(ValueError):
            left, right = map(datetime.fromisoformat, texts)
            if left.tzinfo and right.tzinfo:
                return left, right
    return None
