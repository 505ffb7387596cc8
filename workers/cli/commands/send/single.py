"""`onceward send` for one notification."""

import sys
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from onceward import (
    Client,
    InvalidRequest,
    NoAnswer,
    OncewardError,
    Record,
    Request,
    State,
    Unavailable,
)
from onceward.client import TIMEOUT_SECONDS
from onceward.record import COULD_SEND
from onceward.request import MAX_REQUEST_BYTES
from workers.cli.commands.send.preview import print_preview
from workers.cli.output import plain, print_json, print_table, warn
from workers.operations.connect import connect_client
from workers.operations.sending.checks import RequestChecker
from workers.operations.sending.drafts import Draft, decoded, joined, json_object
from workers.operations.sending.preview import preview

_STORED_BUT_NO_ANSWER = 3
_SHORTEST_SECONDS = 2
"""Even a shorter --wait leaves this long for storing the request."""
_NOT_REFUSED = COULD_SEND | {State.ACCEPTED, State.DELIVERED, State.DUPLICATE}


def read_request(argument: str | None, options: Draft) -> Request:
    if argument == "-" or (argument is None and not options and not sys.stdin.isatty()):
        # Room for white space and escapes; the limit itself is on the compact form.
        data = sys.stdin.buffer.read(most := 8 * MAX_REQUEST_BYTES)
        if len(data) == most:
            raise InvalidRequest("request", f"is over the limit of {MAX_REQUEST_BYTES:,} bytes")
        argument = decoded(data, "request").strip() or None
    if argument is None and not options:
        raise OncewardError("give a request by options, as JSON, or with --file. See --help")
    if argument and argument.endswith((".json", ".jsonl", ".csv")):
        raise OncewardError("the argument is the JSON itself. Use `- < FILE`, or --file for many")
    return Request.read(options if argument is None else joined(json_object(argument), options))


def preview_one(request: Request, config: Path | None, *, json: bool) -> None:
    checker = RequestChecker(config)
    shown = preview(checker.check(request))
    if json:
        print_json(shown | {"not_checked": checker.not_checked})
        return
    print_preview(shown)
    print("\nThis was a dry run: nothing was sent.")
    if checker.not_checked:
        print(f"Note: {checker.not_checked}")


async def send_one(request: Request, config: Path | None, *, wait: float, json: bool) -> int:
    """Returns the exit status."""
    checker = RequestChecker(config)
    checker.check(request)
    began, patience = time.monotonic(), max(wait or TIMEOUT_SECONDS, _SHORTEST_SECONDS)

    def left_of(seconds: float) -> float:
        return max(seconds - (time.monotonic() - began), 0.1)

    client = await connect_client(config, timeout=patience)
    submission = await client.submit(request, timeout=left_of(patience))
    record, repeated, status = None, submission.repeated, 0
    try:
        if wait:
            record = await _outcome(client, request, submission.run_id, left_of(wait))
            repeated = repeated or record.run_id != submission.run_id or bool(record.duplicate_of)
            status = int(record.state not in _NOT_REFUSED or bool(record.interrupted))
    except (NoAnswer, Unavailable) as error:
        warn(str(error))
        status = _STORED_BUT_NO_ANSWER
    if record is None and checker.not_checked:
        warn(checker.not_checked)
    if json:
        print_json(dict(record or vars(submission)) | {"repeated": repeated})
    else:
        _print_outcome(request, record, repeated=repeated)
    return status


async def _outcome(client: Client, request: Request, run_id: str | None, wait: float) -> Record:
    if wait > 1 and request.send_at and request.send_at > datetime.now(UTC) + timedelta(0, wait):
        with suppress(NoAnswer, Unavailable):  # a second is mostly enough to hear it is scheduled
            return await client.outcome(request.workflow_id, run_id, timeout=1)
        return await client.status(request.workflow_id, run_id, timeout=wait - 1)
    return await client.outcome(request.workflow_id, run_id, timeout=wait)


def _print_outcome(request: Request, record: Record | None, *, repeated: bool) -> None:
    rows: dict[str, object] = {"id": request.workflow_id, "state": "stored in Temporal"}
    if record:
        rows["state"] = plain(record.state) + plain(f": {record.reason}")
        if record.attempts and (last := record.attempts[-1]).provider_id:
            rows["provider"] = f"{last.provider}, as {last.provider_id}"
        if record.interrupted:
            rows["note"] = f"the workflow was {record.interrupted}, which froze this record"
    if repeated:
        rows["repeat"] = "this key was used before, so nothing new was sent"
    print_table(None, rows.items())
