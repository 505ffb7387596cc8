"""The tables of `status`. `resume` prints the one of pauses too."""

from collections.abc import Sequence

from rich.text import Text

from activities.holds.pauses import ActivePause
from workers.cli.output import console, plain, print_table
from workers.operations.counts import NotificationCounts, seconds_since
from workers.operations.shared_state import SharedState
from workers.operations.status import Status, TemporalState

_ROWS = 6
_APART = {
    "resent": "runs that were resent",
    "duplicate": "repeats of a key",
    "refused": "refused requests",
    "terminated": "terminated or reset in Temporal",
}


def print_status(status: Status) -> None:
    problems = [plain(f"! {problem}") for problem in status.problems()]
    for line in problems:
        console.print(line, style="yellow", soft_wrap=True)
    if not problems:
        console.print("Nothing needs attention.", style="green")
    if status.temporal:
        _print_temporal(status.temporal)
    if status.redis:
        _print_redis(status.redis)
    if database := status.database:
        console.print(plain(f"Database: {database.summary()}"), soft_wrap=True)


def print_totals(totals: NotificationCounts) -> None:
    tallies = [("not yet seen", totals.unseen), *totals.states.items()]
    rows = [
        (name, f"{tally.count:,}", _span(tally.oldest_seconds))
        for name, tally in tallies
        if tally.count
    ]
    print_table(["State", "Count", "Oldest"], [*rows, ("total", f"{totals.total:,}", "")])
    if apart := [f"{_APART[name]}: {n:,}" for name, n in totals.apart.items() if n]:
        print(f"Counted apart: {'; '.join(apart)}")


def print_pauses(pauses: Sequence[ActivePause]) -> None:
    rows = [
        (one.lane.removeprefix("pause:"), _span(seconds_since(one.since)), one.by, one.reason)
        for one in pauses
    ]
    _section(["Paused", "For", "By", "Reason"], rows)


def _print_temporal(state: TemporalState) -> None:
    print()
    print_totals(state.totals)
    queues = [
        (
            one.name,
            one.workers or Text("no worker", "red"),
            _span(one.last_poll_seconds),
            f"{one.unseen:,}",
        )
        for one in state.queues
    ]
    _section(["Queue", "Workers", "Last poll", "Not yet seen"], queues, limit=None)
    print_pauses(state.pauses)
    _section(
        ["Provider", "Accepted since its last receipt", "Overdue"],
        [
            (one.provider, f"{one.unreported:,}", f"{one.overdue:,}")
            for one in state.receipts
            if one.unreported
        ],
    )


def _print_redis(state: SharedState) -> None:
    breakers = [
        (one.lane, one.cause, _span(one.open_seconds), _span(one.next_probe_seconds), one.reason)
        for one in state.breakers
    ]
    _section(["Open breaker", "Cause", "For", "Probe in", "Last answer"], breakers)
    waits = [(one.lane, _span(one.seconds_left), one.reason) for one in state.waits]
    _section(["Shared wait", "Left", "Last answer"], waits)
    _section(["Waiting list", "Count"], [(lane, f"{n:,}") for lane, n in state.waiting.items()])
    oldest = f" (the oldest for {_span(state.inbox_oldest_seconds)})" if state.inbox else ""
    where = " (see `onceward unmatched`)" if state.unmatched else ""
    print(f"\nEvents: {state.inbox:,} in the inbox{oldest}, {state.unmatched:,} unmatched{where}")


def _section(
    headings: Sequence[str], rows: Sequence[Sequence[object]], limit: int | None = _ROWS
) -> None:
    if rows:
        print()
        print_table(headings, rows[:limit])
    if limit and rows[limit:]:
        print(f"and {len(rows) - limit:,} more; `onceward status --json` has them all")


def _span(seconds: int | None) -> str:
    if seconds is None:
        return ""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{seconds} s"
