"""Matches a locale to a template's folders and to Babel's formats, by Unicode's CLDR data."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from babel import Locale, UnknownLocaleError
from babel.core import get_global, parse_locale


class _Parts(NamedTuple):
    language: str
    script: str | None
    region: str | None


def nearest_folder_first(tag: str, folders: Collection[str]) -> list[str]:
    """The folders that a reader of this locale can be given."""
    by_name = {_plain(name): name for name in folders}
    by_parts: dict[_Parts | None, str] = {}
    for name in sorted(folders, key=lambda name: (-len(name), name)):  # the shortest name wins
        by_parts[_parts(name)] = name
    *specific, language = _shortened(tag)
    found = [by_name.get(one) for one in specific[:1] or [language]]
    if wanted := _parts(tag):
        found += [by_parts.get(one) for one in _relatives(wanted)]
        if wanted.script != _likely(wanted.language).script:
            # Taiwan's folder suits Hong Kong better than a plain `zh`, which has another script.
            found += [name for one, name in by_parts.items() if one and one[:2] == wanted[:2]]
    found += [by_name.get(one) for one in (*specific, language)]
    return [name for name in dict.fromkeys(found) if name]


@lru_cache(maxsize=1024)
def formats_of(tag: str) -> Locale | None:
    """A region that Babel does not know has the formats of its language."""
    for shorter in _shortened(tag):
        with suppress(ValueError, UnknownLocaleError):
            return Locale.parse(shorter)
    return None


def _plain(tag: str) -> str:
    return tag.lower().replace("-", "_")


def _shortened(tag: str) -> list[str]:
    pieces = _plain(tag).split("_")
    return ["_".join(pieces[:count]) for count in range(len(pieces), 0, -1)]


def _relatives(wanted: _Parts) -> Iterator[_Parts]:
    """For es-MX: itself, es-419 and es. A bare pt also takes pt-BR, its likeliest region."""
    yield wanted
    name = f"{wanted.language}_{wanted.region}"
    while (name := get_global("parent_exceptions").get(name, "")) and (parent := _parts(name)):
        yield wanted._replace(region=parent.region)
    yield wanted._replace(region=None)
    if not wanted.region:
        yield wanted._replace(region=_likely(wanted.language, wanted.script).region)


@lru_cache(maxsize=1024)
def _parts(tag: str) -> _Parts | None:
    """With today's name for the language, and with the script that goes without saying."""
    for shorter in _shortened(tag):
        with suppress(ValueError):
            language, region, script, *_ = parse_locale(shorter)
            language = get_global("language_aliases").get(language, language).partition("_")[0]
            language = "nb" if language == "no" else language  # Norwegian, as it is mostly written
            return _Parts(language, script or _likely(language, region).script, region)
    return None


def _likely(language: str, detail: str | None = None) -> _Parts:
    table = get_global("likely_subtags")
    likely = table.get(f"{language}_{detail}") or table.get(language)
    _, region, script, *_ = parse_locale(likely) if likely else (None, None, None)
    return _Parts(language, script, region)
