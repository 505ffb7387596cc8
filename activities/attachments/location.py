"""Where a file or a folder is, in a form that can be compared."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote

SOURCE = "{source}"
"""In an allowed prefix, it stands for the source of the request."""
_FORMS = re.compile(
    r"s3://(?P<bucket>[a-z0-9][a-z0-9._-]*)(?:/(?P<key>.*))?"
    r"|file://(?:localhost)?/(?P<encoded>.*)"
    r"|/(?P<path>.*)",
    re.IGNORECASE | re.ASCII,
)
_UNSAFE = re.compile(r"[/\\\x00-\x1f\x7f]|^\.{0,2}$")


@dataclass(frozen=True)
class Location:
    bucket: str | None
    """None for a path on this machine."""
    parts: tuple[str, ...]

    @classmethod
    def read(cls, uri: str) -> Self:
        """Raises a `ValueError` that does not quote it. Only `file://` is percent-decoded."""
        if not (found := _FORMS.fullmatch(uri)):
            raise ValueError("must be like s3://bucket/key, file:///folder/name or /folder/name")
        path = found["key"] or found["encoded"] or found["path"]
        given = path.removesuffix("/").split("/") if path else []
        decoded = [unquote(part, errors="surrogateescape") for part in given]
        # Also where we do not decode, since a proxy in front of the store might.
        if any(_UNSAFE.search(part) for part in decoded):
            raise ValueError("must not hold `.`, `..`, `//` or a backslash, encoded or not")
        return cls(found["bucket"], tuple(decoded if found["encoded"] else given))

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(None, path.absolute().parts[1:])

    @property
    def is_per_source(self) -> bool:
        return SOURCE in self.parts

    def for_source(self, source: str) -> Location:
        return Location(self.bucket, tuple(source if one == SOURCE else one for one in self.parts))

    def key_under(self, prefix: Location) -> str | None:
        """The rest of its path, or None. Whole names are compared, so /a does not hold /ab."""
        depth = len(prefix.parts)
        if self.bucket != prefix.bucket or self.parts[:depth] != prefix.parts:
            return None
        return "/".join(self.parts[depth:]) or None
