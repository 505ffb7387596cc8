"""The media type with which an attachment is sent."""

import asyncio
import codecs
import mimetypes
import re
from pathlib import PurePath

from activities.providers.shared.body import Encoding, pieces
from onceward.content import Attachment

UTF_8 = "; charset=utf-8"
# Python's own table differs between machines, and a slim image has no entry for some of these.
_TEXT_TYPES = {
    ".csv": "text/csv",
    ".htm": "text/html",
    ".html": "text/html",
    ".ics": "text/calendar",
    ".md": "text/markdown",
    ".tsv": "text/tab-separated-values",
    ".txt": "text/plain",
    ".vcf": "text/vcard",
}
_PARAMETER = re.compile(r'; ([^=]+)=("[^"]*"|[^;]*)')


def split(media_type: str) -> tuple[str, dict[str, str]]:
    """The bare type and its parameters. Names are in lower case, and values keep their quotes."""
    found = {name.lower(): value for name, value in _PARAMETER.findall(media_type)}
    return media_type.partition(";")[0].lower(), found


def by_name(filename: str) -> str | None:
    guess, compression = mimetypes.guess_file_type(filename)
    return None if compression else guess


def certain(file: Attachment) -> str | None:
    """The same on every machine."""
    return file.content_type or _TEXT_TYPES.get(PurePath(file.filename).suffix.lower())


def guessed(file: Attachment) -> str:
    return certain(file) or by_name(file.filename) or "application/octet-stream"


def lacks_charset(media_type: str) -> bool:
    bare, parameters = split(media_type)
    return bare.startswith("text/") and "charset" not in parameters


async def with_charset(file: Attachment, media_type: str | None = None) -> str:
    """Text in UTF-8 says so, since a mail program would otherwise guess."""
    media_type = media_type or guessed(file)
    return media_type + UTF_8 if lacks_charset(media_type) and await _is_utf8(file) else media_type


async def _is_utf8(file: Attachment) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for piece in pieces(file, Encoding.RAW):
            # UTF-16 and ISO-2022-JP can pass for UTF-8, but for these bytes.
            if b"\0" in piece or b"\x1b$" in piece:
                return False
            decoder.decode(piece)
            await asyncio.sleep(0)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True
