"""What each column of a CSV file means. Every one must have a reader, or be ignored."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

from activities.admission.templates import Templates
from onceward import Request
from onceward.content import CONTENT_MODELS, TemplateContent
from workers.operations.sending.drafts import Draft
from workers.operations.sending.keys import KeyPattern
from workers.operations.sending.rows import BadFile, RowReader

REQUEST_FIELDS = set(Request.model_fields) - {"content"}
_CONTENT_FIELDS = {
    name for model in (*CONTENT_MODELS.values(), TemplateContent) for name in model.model_fields
} - {"variables", "attachments", "blocks"}
_FIELDS = sorted(REQUEST_FIELDS | _CONTENT_FIELDS)
_REQUIRED = ("to", "key", "source", "purpose", "channel")
_VARIABLE = "var."
_ALL_UNUSED = "*"
_OPT_OUT = re.compile(
    r"(?!.*fax).*(opt(ed)?_?out|unsubscribed|unsub_time|do_?not_?(email|text|contact))",
    re.IGNORECASE,
)


@dataclass
class Columns:
    """Each number is the position of a column."""

    has_default_template: bool
    fields: dict[str, int] = field(default_factory=dict)
    variables: dict[str, int] = field(default_factory=dict)
    in_key: dict[str, int] = field(default_factory=dict)
    nameless: list[int] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    opt_outs: dict[str, int] = field(default_factory=dict)
    """By heading. `--ignore '*'` must not hide that a person has asked for no messages."""


def read_headings(
    rows: RowReader,
    defaults: Draft,
    key: KeyPattern | None,
    mapped: Mapping[str, str],
    ignored: Collection[str],
    templates: Templates | None,
) -> Columns:
    """Raises `BadFile` with every problem, so that a mistake in the headings sends nothing."""
    heading = rows.heading
    assert heading
    reader = _HeadingReader(heading.names, defaults, key, ignored, templates)
    if problems := dict.fromkeys(reader.read(mapped)):
        if line := _line_below_title(heading.names, rows, mapped.get("to", "to")):
            raise BadFile(
                f"line {heading.line} looks like a title, and the headings seem to be on line"
                f" {line}. Delete the lines above them"
            )
        raise BadFile("\n".join(f"line {heading.line}: {problem}" for problem in problems))
    return reader.columns


def _line_below_title(first: list[str], rows: RowReader, recipient: str) -> int | None:
    """The line of the real headings: it names the recipient's column, or follows a lone cell."""
    if (wanted := _name_of(recipient)) in map(_name_of, first):
        return None
    is_lone, wider = sum(map(bool, first)) == 1, None
    for later in rows.later_headings():
        if wanted in map(_name_of, later.names):
            return later.line
        if is_lone and sum(map(bool, later.names)) > 1:
            wider = wider or later.line
    return wider


class _HeadingReader:
    """Each step fills in a part of `columns`, and yields the problems that it meets."""

    def __init__(
        self,
        headings: list[str],
        defaults: Draft,
        key: KeyPattern | None,
        ignored: Collection[str],
        templates: Templates | None,
    ) -> None:
        self._headings, self._names = headings, [_name_of(one) for one in headings]
        self._defaults, self._key, self._templates = defaults, key, templates
        self._ignored = {_name_of(one) for one in ignored}
        self._only_needed = _ALL_UNUSED in ignored
        self._template = defaults.get("content", {}).get("template")
        self._mapped: dict[str, int] = {}
        self._asked_for: set[str] = set()
        self.columns = Columns(has_default_template=bool(self._template))

    def read(self, mapped: Mapping[str, str]) -> Iterator[str]:
        yield from self._read_mapped(mapped)
        yield from self._read_key()
        yield from self._read_fields()
        yield from self._check_required()
        yield from self._read_variables()
        columns = self.columns
        used = {*columns.fields.values(), *columns.variables.values(), *self._in_key}
        columns.ignored = [one for at, one in enumerate(self._headings) if one and at not in used]
        columns.opt_outs = {
            self._headings[at]: at
            for name, at in self._unmapped()
            if self._only_needed and at not in used and _OPT_OUT.match(name)
        }
        if not (self._only_needed or "" in self._ignored):
            columns.nameless = [at for at, name in enumerate(self._names) if not name]

    def _read_mapped(self, mapped: Mapping[str, str]) -> Iterator[str]:
        for given, heading in mapped.items():
            name = given.lower() if given.lower() in _FIELDS else given
            self._asked_for.add(name)
            found = [at for at, one in enumerate(self._headings) if one == heading.strip()]
            found = found or self._positions(_name_of(heading))
            if not found:
                near = get_close_matches(heading, self._headings, 1)
                hint = f"Did you mean {near[0]}?" if near else "The first line must hold them"
                yield f"--column names {heading}, which is not among the headings. {hint}"
                continue
            if len(found) > 1:
                yield f"two columns are named {heading}"
            self._mapped[name] = found[0]

    def _read_key(self) -> Iterator[str]:
        for given in self._key.names if self._key else ():
            name = given if given in self._mapped else _name_of(given)
            found = [self._mapped[name]] if name in self._mapped else self._positions(name)
            if len(found) > 1:
                yield f"two columns are named {name}"
            if found:
                self.columns.in_key[given] = found[0]
            elif name not in self._asked_for:
                yield f"--key names {given}, which is not a column"

    def _read_fields(self) -> Iterator[str]:
        fields = self.columns.fields
        fields.update({name: at for name, at in self._mapped.items() if name in _FIELDS})
        for name, at in self._unmapped():
            if name not in _FIELDS:
                continue
            # An export's own CC or Title is not ours, unless the request cannot do without it.
            needed = at in self._in_key or (name in _REQUIRED and name not in self._defaults)
            if self._only_needed and (name in self._asked_for or not needed):
                continue
            if fields.setdefault(name, at) != at:
                yield f"two columns are named {name}"
        if "key" in fields and not self._key:
            self.columns.in_key["key"] = fields["key"]

    def _check_required(self) -> Iterator[str]:
        fields = self.columns.fields
        given = {*fields, *self._asked_for, *self._defaults}
        if "to" not in given:
            yield (
                "no column is named `to`. The first line must hold the headings. If it does,"
                " name the recipient's column, as in --column to='Email Address'"
            )
        if "key" not in given:
            yield "each row needs a key. Add a `key` column, or --key 'jan/{customer}'"
        if self._key and "key" in fields and fields["key"] not in self._in_key:
            yield "there is a `key` column and a --key. Use {key} in it, or --ignore key"
        for name in ("source", "purpose", "channel"):
            if name not in given:
                yield f"give --{name}, or a column named {name}"

    def _read_variables(self) -> Iterator[str]:
        read = self._read_by_templates()
        variables = self.columns.variables
        for name, at in self._mapped.items():
            if name not in _FIELDS:
                variables[variable := name.removeprefix(_VARIABLE)] = at
                if read is not None and variable not in read and at not in self._in_key:
                    hint = f". Did you mean {meant}?" if (meant := _meant(name, read)) else ""
                    yield f"--column: {name} is no field, and no template reads it{hint}"
        if self._only_needed and read is None and not (variables or self._templates):
            yield (
                "--ignore '*' cannot tell what the template reads, as the templates are not at"
                " hand. Name each variable's column, as in --column name='First Name'"
            )
        named, unread = set(variables), []
        for at, name in enumerate(self._names):
            variable = name.removeprefix(_VARIABLE)
            is_read = variable in (read or ())
            if not name or name in self._ignored:
                continue
            if self._only_needed or at in self._mapped.values():
                if variable in named or not is_read:
                    continue
            elif name in _FIELDS:
                continue
            elif not (is_read or at in self._in_key):
                unread.append(name)
            if variables.setdefault(variable, at) != at:
                yield f"two columns are named {variable}"
        yield from _unread_problems(unread, read)
        for name in sorted((read or set()).intersection(self.columns.fields) - variables.keys()):
            if "template" not in self.columns.fields:
                yield (
                    f"the column {name} is a field of the request. For the template's variable,"
                    f" add --column {_VARIABLE}{name}=HEADING or name a column {_VARIABLE}{name}"
                )

    def _read_by_templates(self) -> set[str] | None:
        """None if that is unknown."""
        in_each_row = "template" in self.columns.fields
        if not (self._template or in_each_row):
            return set()
        if not self._templates:
            return None
        return self._templates.variables_of(None if in_each_row else self._template)

    @property
    def _in_key(self) -> Collection[int]:
        return self.columns.in_key.values()

    def _unmapped(self) -> Iterator[tuple[str, int]]:
        for at, name in enumerate(self._names):
            if name not in self._ignored and at not in self._mapped.values():
                yield name, at

    def _positions(self, name: str) -> list[int]:
        return [at for at, one in enumerate(self._names) if one == name]


def _unread_problems(names: list[str], read: set[str] | None) -> Iterator[str]:
    if read is None:  # any of them may be a variable
        for name in names:
            if (meant := _meant(name, ())) and not name.startswith(_VARIABLE):
                yield (
                    f"the column {name} looks like a misspelt {meant}. If it is a variable,"
                    f" name it {_VARIABLE}{name}"
                )
        return
    for name in names:
        if meant := _meant(name, read):
            yield f"nothing reads the column {name}. Did you mean {meant}? If not, --ignore it"
    if others := [name for name in dict.fromkeys(names) if not _meant(name, read)]:
        yield (
            f"nothing reads the column{'s' * (len(others) > 1)} {', '.join(others)}."
            " Leave out one with --ignore HEADING, or all with --ignore '*'"
        )


def _meant(name: str, read: Collection[str]) -> str | None:
    return next(iter(get_close_matches(name.lower(), [*_FIELDS, *read], 1, cutoff=0.75)), None)


def _name_of(heading: str) -> str:
    """`First Name` is `first_name`. Camel case is kept, as a template would spell it so too."""
    name = re.sub(r"[\s-]+", "_", heading.strip())
    return name if re.search("[a-z][A-Z]", name) and name.lower() not in _FIELDS else name.lower()
