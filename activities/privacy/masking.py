"""Keeps addresses, content and secrets out of everything that is stored plain."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, SecretStr

from onceward.content import Attachment, Channel
from onceward.request import fold_address

_HIDDEN = "***"
_KEPT_CHARACTERS = 200
_EMAIL = re.compile(r"""(?:"[^"@]{1,64}"|[^\s<>"(),;:]+)(?:@|%40)[^\s<>"'(),;:]+""")
_IP = r"\d{1,3}(?:\.\d{1,3}){3}"
# These look like phone numbers or codes, and are what an operator searches for.
_DIAGNOSTIC = re.compile(
    r"(?<![\w.+-])("
    r"(?:[245]\d\d[ -]#?)?[245]\.\d\.\d{1,3}"  # SMTP's status codes
    rf"|(?:{_IP}|localhost|[a-z][a-z0-9-]*(?:\.[a-z][a-z0-9-]*)+|\[[0-9a-f:]+\]):\d{{1,5}}"
    rf"|\('(?:{_IP}|[0-9a-f:]+)', \d{{1,5}}"  # a host and port as Python prints them
    rf"|\[{_IP}\]|(?:ip|host|to) {_IP}(?!:\d)"
    r"|(?:host|to) [a-z][a-z0-9_-]*:\d{1,5}|errors/\d{1,6}"  # a container; a provider's help page
    r"|(?:port|errno|error|error ?code|rfc):? ?\d{1,5}(?![ .-]?\d)|AADSTS\d{5,7}"
    r")(?!\w|\.\d)",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"[\w+/=-]{24,}")
_NUMBER = re.compile(r"\+?\(?\d(?:[\s().-]{0,2}\d){6,}|\d{4,}")  # a phone number, or a code
_WORD_IN_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HARMLESS = frozenset({"and", "are", "for", "has", "not", "the", "this", "was", "with", "your"})
_ENDINGS = frozenset({"com", "net", "org"})  # a recipient's domain shares them with any host
_WORD = re.compile(r"\w+")


def mask_address(channel: Channel, address: str) -> str:
    if channel is Channel.WEBHOOK:  # the name of an endpoint in the settings
        return address
    address = fold_address(channel, address)
    local, at, domain = address.rpartition("@")
    if at:
        local = local.strip('"')
        return f"{local[:1] if len(local) > 2 else ''}{_HIDDEN}@{domain}"
    return f"{address[:2]}{_HIDDEN}{address[-2:]}" if len(address) > 7 else _HIDDEN


def scrub(text: str, *private: Any) -> str:
    """A provider's words, less what looks personal and every word found in `private`."""
    if not text:
        return ""
    known = "\n".join(_strings(private)).lower()
    words = {word for word in _WORD.findall(known) if len(word) > 2 or not word.isalpha()}
    words -= _HARMLESS | _ENDINGS
    pieces = _DIAGNOSTIC.split(_EMAIL.sub(_HIDDEN, " ".join(text[:2000].split())))
    pieces[::2] = [_without_words(_without_codes(piece), words) for piece in pieces[::2]]
    pieces[1::2] = [_without_echoes(piece, known, words) for piece in pieces[1::2]]
    return "".join(pieces)[:_KEPT_CHARACTERS].encode(errors="replace").decode()


def _without_codes(text: str) -> str:
    text = _TOKEN.sub(lambda token: token[0] if _is_a_name(token[0]) else _HIDDEN, text)
    return _NUMBER.sub(_HIDDEN, text)


def _without_words(text: str, words: set[str]) -> str:
    return _WORD.sub(lambda word: _HIDDEN if word[0].lower() in words else word[0], text)


def _without_echoes(diagnostic: str, known: str, words: set[str]) -> str:
    """Less what it shares with the message. A 5 in the message is no reason to hide 5.1.1."""
    diagnostic = re.sub(_IP, lambda ip: _HIDDEN if ip[0] in known else ip[0], diagnostic)
    return _without_words(diagnostic, words - set(re.findall(r"\b\d{1,3}\b", diagnostic)))


def _is_a_name(token: str) -> bool:
    """Made of words, as QuotaExceededException or THIRD_PARTY_AUTH_ERROR is and a key is not."""
    if not re.fullmatch("[A-Za-z_/-]+", token):
        return False
    lengths = [len(word) for word in _WORD_IN_A_NAME.findall(token)]
    return len(lengths) > 2 and max(lengths) <= 15 and sum(lengths) >= 4 * len(lengths)


def secrets_in(value: Any) -> Iterator[str]:
    for leaf in _leaves(value):
        if isinstance(leaf, SecretStr):
            yield leaf.get_secret_value()


def _strings(value: Any) -> Iterator[str]:
    return (str(leaf) for leaf in _leaves(value) if leaf is not None)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Attachment):
        yield value.filename
    elif isinstance(value, BaseModel | dict):
        yield from _leaves(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
