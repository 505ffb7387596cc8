"""Filters that write money, numbers and dates as the recipient's locale does."""

import re
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from babel import Locale, dates, numbers
from jinja2 import pass_context

from activities.admission.rendering.locales import formats_of
from activities.admission.rendering.values import (
    Misused,
    Unreadable,
    rounded,
    to_decimal,
    to_moment,
)
from activities.recipients.zones import time_zone

_STYLES = ("short", "medium", "long", "full")
# Not Y, the year of the week, or D, the day of the year: they look right on most days.
_DATE_FIELDS = set("GyQqMLwWdEec")
_ZONE_FIELDS = set("zZOvVxX")
_TIME_FIELDS = set("aBHhKkmsS") | _ZONE_FIELDS
_MOST_PLACES = 20
_FIXED_SPACES = re.compile("[\xa0\u202f]")


class Reader(NamedTuple):
    locale: str
    plain_spaces: bool
    """A no-break space would more than double the segments of a text message."""


# Not among the variables, because a macro that is imported does not see those.
READER: ContextVar[Reader] = ContextVar("reader")


def _money(value: Any, currency: Any = None, *, locale: Locale) -> str:
    if currency is None:
        raise Misused('money takes a currency, as in money("EUR")')
    code = str(currency).strip().upper()
    if not numbers.is_currency(code):
        raise Unreadable(currency, "is not an ISO 4217 currency code, such as EUR")
    amount = rounded(to_decimal(value), numbers.get_currency_precision(code))
    return _written(amount, locale.currency_formats["standard"], locale, currency=code)


def _number(value: Any, places: int | None = None, *, locale: Locale) -> str:
    return _with_places(to_decimal(value), places, locale.decimal_formats[None], locale)


def _percent(value: Any, places: int | None = None, *, locale: Locale) -> str:
    return _with_places(to_decimal(value), places, locale.percent_formats[None], locale)


def _with_places(number: Decimal, places: Any, stock: numbers.NumberPattern, locale: Locale) -> str:
    if places is None:
        return _written(number + 0, stock, locale, decimal_quantization=False)
    if not isinstance(places, int) or not 0 <= places <= _MOST_PLACES:
        raise Misused(f"the number of decimal places is a whole number from 0 to {_MOST_PLACES}")
    pattern = copy(stock)  # the locale's own is shared
    pattern.frac_prec = (places, places)
    return _written(rounded(number, places + pattern.scale), pattern, locale)


def _written(
    number: Decimal, pattern: numbers.NumberPattern, locale: Locale, **options: Any
) -> str:
    if numbers.get_group_symbol(locale) != "'":
        return str(pattern.apply(number, locale, **options))
    # Babel takes the two marks of the Swiss 1'234'567 for quotation marks, and drops them.
    text = pattern.apply(number, locale, group_separator=False, **options)
    return re.sub(r"\d+", lambda whole: f"{int(whole[0]):_}".replace("_", "'"), text, count=1)


def _date(value: Any, style: str = "medium", *, zone: Any = None, locale: Locale) -> str:
    if _fields(style) & _TIME_FIELDS:
        raise Misused("date takes no time of day. The month is MM, and mm is the minute")
    return dates.format_date(_in_zone(value, zone), style, locale)


def _time(value: Any, style: str = "short", *, zone: Any = None, locale: Locale) -> str:
    if _fields(style) & _DATE_FIELDS:
        raise Misused("time takes no date. The month is MM, and mm is the minute")
    return dates.format_time(_with_time(value, style, zone), style, locale=locale)


def _datetime(value: Any, style: str = "medium", *, zone: Any = None, locale: Locale) -> str:
    return dates.format_datetime(_with_time(value, style, zone), style, locale=locale)


def _fields(style: str) -> set[str]:
    """The letters of a CLDR pattern. Babel would write the style "Long" as 3on2461469."""
    if style in _STYLES:
        return set()
    fields = set(re.findall("[A-Za-z%]", re.sub("'[^']*'", "", style)))
    if not fields or fields - _DATE_FIELDS - _TIME_FIELDS:
        raise Misused(
            f'a style is {", ".join(_STYLES)}, or a pattern such as "d MMMM y".'
            " Put a pattern's own words in single quotation marks"
        )
    return fields


def _in_zone(value: Any, zone: Any) -> date:
    moment = to_moment(value)
    if zone is None or not isinstance(moment, datetime):
        return moment
    if moment.tzinfo is None:
        raise Unreadable(value, "has no offset, such as Z, so it cannot be put in another zone")
    try:
        return moment.astimezone(time_zone(str(zone)))
    except ValueError as error:
        raise Unreadable(zone, str(error)) from None


def _with_time(value: Any, style: str, zone: Any) -> datetime:
    moment = _in_zone(value, zone)
    if not isinstance(moment, datetime):
        raise Unreadable(value, "has no time of day")
    names_zone = _fields(style) & _ZONE_FIELDS or style in ("long", "full")
    if names_zone and moment.tzinfo is None:  # Babel would call it UTC
        raise Unreadable(value, "has no offset, such as Z, and this style names the zone")
    return moment


def _read_number(value: Any, written_in: str) -> Decimal:
    if not isinstance(value, str):
        return to_decimal(value)
    locale = _locale(written_in)
    group = numbers.get_group_symbol(locale)
    point = numbers.get_decimal_symbol(locale)
    text = value.strip().replace("−", "-")
    if group not in ".,":  # keyboards and exports differ in their spaces and apostrophes
        text = re.sub(r"\s" if group.isspace() else "['’]", group, text)
    last, others = locale.decimal_formats[None].grouping
    mark = re.escape(group)
    grouped = rf"[1-9]\d{{0,{others - 1}}}({mark}\d{{{others}}})*{mark}\d{{{last}}}"
    # Babel's own reader takes "inf" and 1,2,3, or in its strict mode refuses 1234,50.
    if not re.fullmatch(rf"[+-]?(\d+|{grouped})({re.escape(point)}\d+)?", text):
        raise Unreadable(value, f"is not a number as {locale} writes them")
    return to_decimal(Decimal(text.replace(group, "").replace(point, ".")))


def _read_date(value: Any, form: str) -> date:
    codes = set(re.findall("%(.)", form))
    # Python would supply the year 1900 or January, and read 2:30 PM as half past two at night.
    if not (codes & set("Yy") and codes & set("mbB")):
        raise Misused("read_date takes a form such as '%d/%m/%Y', in which %m is the month")
    if ("I" in codes) != ("p" in codes):
        raise Misused("read_date takes the hour as %H, or as %I with %p for AM and PM")
    text = str(value).strip()
    with suppress(ValueError):
        moment = datetime.strptime(text, form)  # noqa: DTZ007
        # Without separators, 2027111 could be in January or in November.
        if not re.search("%[Yymd]%[Yymd]", form) or moment.strftime(form) == text:
            return moment if codes & set("HIRT") else moment.date()
    raise Unreadable(value, f"is not a date of the form {form}")


def _locale(tag: Any) -> Locale:
    if not (locale := formats_of(str(tag))):
        raise Unreadable(tag, "names a locale whose formats are not known")
    return locale


def _for_the_reader(write: Callable[..., str]) -> Callable[..., str]:
    @pass_context  # or Jinja would format a constant once, for every locale
    def localised(_: Any, *args: Any, locale: Any = None, **options: Any) -> str:
        reader = READER.get()
        text = write(*args, locale=_locale(reader.locale if locale is None else locale), **options)
        return _FIXED_SPACES.sub(" ", text) if reader.plain_spaces else text

    return localised


FILTERS: dict[str, Callable[..., Any]] = {
    "money": _for_the_reader(_money),
    "number": _for_the_reader(_number),
    "percent": _for_the_reader(_percent),
    "date": _for_the_reader(_date),
    "time": _for_the_reader(_time),
    "datetime": _for_the_reader(_datetime),
    "decimal": to_decimal,
    "read_number": _read_number,
    "read_date": _read_date,
}
