"""The suppression list as CSV: safe to open in a spreadsheet, and read back as one saves it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from itertools import chain, islice
from typing import TextIO

from activities.database.data_key import DataKey
from activities.database.opt_outs import PAGE, Nameless, OptOut, OptOuts
from activities.providers.contract import Suppression
from activities.recipients.spelling import evident_channel, spelling
from onceward import Channel, OncewardError
from workers.operations.sending.rows import BadFile, RowReader
from workers.operations.spreadsheet import as_text, from_text

_COLUMNS = ["channel", "address", "reason", "at", "origin", "masked", "hash", "topic"]
_ADDRESS_COLUMN = "(e-?mail)?[ _]?address|e-?mail|(phone|mobile)([ _]?number)?|to|recipient|token"
_HASH_PREFIX = "hash-"  # or a spreadsheet could take the digits for a number


@dataclass(frozen=True)
class ImportOptions:
    """What the operator says of the whole file."""

    origin: str
    channel: Channel | None = None
    reason: Suppression | None = None
    column: str | None = None
    topic: str = ""


@dataclass
class ImportCounts:
    added: int = 0
    known: int = 0
    bad_rows: list[dict[str, object]] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)


def choice[E: StrEnum](kind: type[E], name: str, word: str) -> E:
    try:
        return kind(word.strip().lower())
    except ValueError:
        raise OncewardError(f"{name}: must be one of {', '.join(kind)}") from None


def recipient(address: str, channel: Channel | None) -> tuple[Channel, str]:
    if not address.strip():
        raise OncewardError("address: is empty")
    if not (channel := channel or evident_channel(address)):
        raise OncewardError("address: is no email address or phone number, so give its channel")
    try:
        return channel, spelling(channel, address)
    except ValueError as error:
        raise OncewardError(f"address: {error}") from None


async def export_csv(
    opt_outs: OptOuts, data_key: DataKey, channel: Channel | None, file: TextIO
) -> int:
    writer, count = csv.DictWriter(file, _COLUMNS), 0
    writer.writeheader()
    async for one in opt_outs.entries(channel):
        cells = {"channel": one.channel, "reason": one.reason, "topic": one.topic}
        cells |= {"at": one.at.isoformat(), "origin": one.origin}
        if isinstance(address := one.address(data_key), Nameless):
            cells |= {"masked": one.masked, "hash": _HASH_PREFIX + address.unkeyed_hash}
        else:
            cells["address"] = address
        writer.writerow({name: as_text(cell) for name, cell in cells.items()})
        count += 1
    return count


async def import_csv(
    opt_outs: OptOuts, data_key: DataKey, rows: RowReader, overrides: ImportOptions
) -> ImportCounts:
    """Good rows go in whatever becomes of the others, as a missed opt-out is the greater harm."""
    result = ImportCounts()
    entries = _entries(rows, overrides, result.bad_rows)
    while batch := list(islice(entries, PAGE)):
        result.added += (added := await opt_outs.add(data_key, batch))
        result.topics = sorted({*result.topics, *(one.topic for one in batch if one.topic)})
        result.known += len(batch) - added
    return result


def _entries(
    rows: RowReader, overrides: ImportOptions, bad_rows: list[dict[str, object]]
) -> Iterator[OptOut]:
    if not (heading := rows.heading):
        raise OncewardError("the file must be CSV")
    names, records = [name.lower() for name in heading.names], rows.records()
    if len(names) == 1 and evident_channel(names[0]):  # a bare list of addresses
        names, records = ["address"], chain([(heading.line, heading.names)], records)
    column, line = _address_column(names, overrides.column), heading.line
    if not (overrides.reason or "reason" in names):
        raise OncewardError("the file has no reason column, so give --reason")
    try:
        for line, cells in records:
            try:
                if isinstance(cells, OncewardError):
                    raise cells
                row = dict(zip(names, map(from_text, cells), strict=True))
                yield _entry(row | {"address": row[column]}, overrides)
            except OncewardError as error:
                bad_rows.append({"line": line, "problem": str(error)})
    except BadFile as error:
        bad_rows.append({"line": line + 1, "problem": f"reading stopped here: {error}"})


def _address_column(names: list[str], wanted: str | None) -> str:
    pattern = re.escape(wanted.strip().lower()) if wanted else _ADDRESS_COLUMN
    if len(found := [name for name in names if re.fullmatch(pattern, name)]) != 1:
        how_many = f"several address columns ({', '.join(found)})" if found else "no address column"
        raise OncewardError(f"the first line names {how_many}. Name the right one with --column")
    return found[0]


def _entry(row: dict[str, str], overrides: ImportOptions) -> OptOut:
    reason = overrides.reason or choice(Suppression, "reason", row.get("reason", ""))
    channel = (
        choice(Channel, "channel", row["channel"]) if row.get("channel") else overrides.channel
    )
    origin = row.get("origin", "")[:100] or overrides.origin
    try:
        at = datetime.fromisoformat(row["at"]) if row.get("at") else datetime.now(UTC)
        at = at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        raise OncewardError("at: must be a time such as 2027-01-31T09:00:00Z, or empty") from None
    hashed = re.fullmatch(_HASH_PREFIX + "([0-9a-f]{32})", row.get("hash", ""))
    address: str | Nameless
    if row.get("address") or not (hashed and channel):
        channel, address = recipient(row.get("address", ""), channel)
    else:
        masked = row.get("masked", "")[:300]
        address = Nameless(hashed[1], masked if "***" in masked else "***")
    topic = (overrides.topic or row.get("topic", "")) if reason is Suppression.UNSUBSCRIBE else ""
    if not re.fullmatch(r"[A-Za-z0-9_.-]{0,64}", topic):
        raise OncewardError("topic: must be a topic's name in the settings, or empty for all")
    return OptOut(
        channel=channel, address=address, reason=reason, topic=topic, at=at, origin=origin
    )
