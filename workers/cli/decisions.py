"""The options, body and output that `approve`, `mark-sent`, `abandon` and `replay` share."""

import asyncio
import shlex
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Annotated

import typer

from onceward import Client, NoAnswer, OncewardError
from onceward.record import Signal
from workers.cli.filters import Filters
from workers.cli.options import By, Config, Json, Reason, operator_name
from workers.cli.output import confirm, note, plain, print_json, print_table
from workers.operations.backlog.applying import AppliedCounts, PlanRun
from workers.operations.backlog.candidates import Candidates
from workers.operations.backlog.plan import ReplayPlan
from workers.operations.backlog.preview import WHY_LEFT_OUT, PlanPreview, make_plan, preview
from workers.operations.connect import connect_client
from workers.operations.decisions import decide_and_read
from workers.operations.filters import connect_and_select

_COMMANDS = {Signal.APPROVE: "replay", Signal.MARK_SENT: "mark-sent", Signal.ABANDON: "abandon"}
_VERBS = {Signal.APPROVE: "send", Signal.MARK_SENT: "mark as sent", Signal.ABANDON: "abandon"}
_STORED = "stored in Temporal, and will be judged when a worker comes to it"

Attempt = Annotated[
    int | None,
    typer.Option(
        min=0, max=999_999, help="The latest attempt that you saw; a newer one voids this"
    ),
]


@dataclass(frozen=True, kw_only=True)
class DecisionOptions:
    by: By = None
    reason: Reason = None
    config: Config = None
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    apply: Annotated[bool, typer.Option("--apply", help="Act, after the preview")] = False
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first")] = False
    save: Annotated[Path | None, typer.Option(help="Keep the previewed set in this file")] = None
    plan: Annotated[Path | None, typer.Option(help="Take the set from a saved file")] = None
    concurrency: Annotated[int, typer.Option(min=1, max=200, help="Decisions at a time")] = 16


@dataclass(frozen=True, kw_only=True)
class BulkDecisionOptions(DecisionOptions, PlanOptions, Filters):
    pass


@dataclass(frozen=True, kw_only=True)
class OneOrManyOptions(BulkDecisionOptions):
    workflow_id: Annotated[str | None, typer.Argument(metavar="ID", help="source:channel:key")] = (
        None
    )
    attempt: Attempt = None


async def decide_one_or_many(signal: Signal, options: OneOrManyOptions) -> None:
    if options.workflow_id is None:
        if options.attempt is not None:
            raise typer.BadParameter("--attempt needs an ID")
        await decide_many(signal, options)
    elif options.given_filters() or options.save or options.plan:
        raise typer.BadParameter("an ID goes without filters, --save and --plan")
    else:
        await decide_one(signal, options.workflow_id, options.attempt, options)


async def client_for(workflow_id: str, options: DecisionOptions) -> Client:
    if not workflow_id.strip():
        raise OncewardError("the ID is empty")
    _check_text(workflow_id, options.by, options.reason)
    return await connect_client(options.config, key_optional=True)


async def decide_one(
    signal: Signal, workflow_id: str, attempt: int | None, options: DecisionOptions
) -> None:
    client = await client_for(workflow_id, options)
    try:
        decision, record = await decide_and_read(
            client,
            workflow_id,
            signal,
            by=operator_name(options.by),
            reason=options.reason,
            attempt=attempt,
        )
    except NoAnswer:
        raise NoAnswer(
            f"no worker answered. If it is still open, the decision is {_STORED}"
        ) from None
    state = record and (record.interrupted or record.state)
    if options.json:
        print_json({"workflow_id": workflow_id, "state": state} | dict(decision))
    elif decision.applied:
        now = f", which is now {state}" if state else ""
        print(plain(f"{signal} applied to {workflow_id}{now}"))
    else:
        cause = decision.cause or ""
        if "must name the attempt" in cause and record:
            cause = f"check `onceward show`, then add --attempt {len(record.attempts)}"
        print(plain(f"{signal} did not apply to {workflow_id}: {cause}"))
    if not decision.applied:
        raise typer.Exit(1)


async def decide_many(signal: Signal, options: BulkDecisionOptions) -> None:
    _check_text(options.by, options.reason)
    if options.plan and (options.given_filters() or options.save):
        raise typer.BadParameter("--plan names the whole set, so it takes no filters or --save")
    if options.apply and options.json and not options.yes:
        raise typer.BadParameter("--json cannot show the preview and ask; add --yes")
    client = await connect_client(options.config, key_optional=True)
    with ExitStack() as cleanup:
        if options.plan:
            plan = _saved_plan(options.plan, signal, client)
        else:
            if not (path := options.save):
                path = Path(mkdtemp(prefix="onceward-")) / f"{_COMMANDS[signal]}.plan"
                cleanup.callback(rmtree, path.parent)
            plan = await _new_plan(signal, options, path)
        seen, tally = preview(plan), None
        again = f"onceward {_COMMANDS[signal]} --plan {shlex.quote(str(plan.path))} --apply"
        is_kept = bool(options.plan or options.save)
        if not options.json:
            _print_preview(seen)
        if options.apply:
            tally = AppliedCounts()
        if options.apply and seen.count:
            if not options.yes:
                confirm(f"\n{_VERBS[signal].capitalize()} these {seen.count:,}?")
            when_done = cleanup.pop_all()  # an unfinished plan stays, to be resumed
            note(f"\nIf this stops early, resume with: {again}")
            tally = await _apply(client, plan, seen.count, options)
            if not tally.unanswered:
                when_done.close()
    if options.json:
        saved = plan.path if is_kept else None
        print_json({"dry_run": not options.apply, "plan": saved, **dict(seen), "result": tally})
    elif tally and seen.count:
        _print_tally(tally, plan.journal if is_kept else None)
    elif not tally:
        how = f"To act on just these: {again}" if is_kept else "Add --apply, or --save FILE."
        print(plain(f"\nThis was a dry run. {how if seen.count else 'There is nothing to do.'}"))
    if tally and tally.unanswered:
        raise NoAnswer(
            f"no worker answered for {tally.unanswered:,}; each is {_STORED}. Run {again}"
        )


def _check_text(*texts: str | None) -> None:
    try:
        "".join(filter(None, texts)).encode()
    except UnicodeEncodeError:
        raise OncewardError("the ID, --by and --reason must be UTF-8") from None


async def _new_plan(signal: Signal, options: BulkDecisionOptions, path: Path) -> ReplayPlan:
    async with connect_and_select(options.given_filters(), options.config) as (sources, selection):
        plan = await make_plan(candidates := Candidates(sources), signal, selection, path)
    for text in sources.notes():
        note(f"note: {text}")
    if candidates.unreadable:
        note(
            f"note: {candidates.unreadable:,} that no worker has read yet may fit too."
            " To check them, give the workers' encryption keys"
        )
    return plan


def _saved_plan(path: Path, signal: Signal, client: Client) -> ReplayPlan:
    heading = (plan := ReplayPlan(path)).heading
    if heading.signal is not signal:
        raise OncewardError(f"{path} is a plan for `onceward {_COMMANDS[heading.signal]}`")
    if heading.namespace != (ours := client.temporal.namespace):
        raise OncewardError(
            f"{path} is a plan for the namespace {heading.namespace!r}, not {ours!r}"
        )
    note(f"The plan was made at {plain(heading.made_at)}, and is counted as it was then.")
    return plan


async def _apply(
    client: Client, plan: ReplayPlan, count: int, options: BulkDecisionOptions
) -> AppliedCounts:
    plan_run = PlanRun(client, plan, by=operator_name(options.by), reason=options.reason)
    tally, is_live = plan_run.tally, sys.stderr.isatty()

    def show(end: str) -> None:
        print(f"{tally.total:,} of {count:,} done", end=end, file=sys.stderr, flush=True)

    async def show_progress() -> None:
        while True:
            await asyncio.sleep(0.2 if is_live else 5)
            show("\r" if is_live else "\n")

    progress = asyncio.create_task(show_progress())
    try:
        await plan_run.run(options.concurrency)
    finally:
        progress.cancel()
        show("\n")
    return tally


def _print_preview(seen: PlanPreview) -> None:
    print(f"Would {_VERBS[seen.signal]}: {seen.count:,}")
    groups = {
        "state": seen.by_state,
        "channel": seen.by_channel,
        "priority": seen.by_priority,
        "reason": seen.by_reason,
    }
    if seen.count:
        print_table(None, [(f"  {name}", _counts(some)) for name, some in groups.items() if some])
        repeats = seen.signal is Signal.APPROVE and seen.may_have_arrived
        risk = " (these customers may get it twice)" if repeats else ""
        print(f"May already have arrived: {seen.may_have_arrived:,}{risk}")
    if seen.arrival_not_indexed:
        print(f"Under way, so some may be sent first: {seen.arrival_not_indexed:,}")
    if seen.left_out:
        print(f"Left out: {seen.left_out.total():,}")
        rows = seen.left_out.most_common()
        print_table(None, [(f"  {why}", f"{n:,}", WHY_LEFT_OUT.get(why)) for why, n in rows])


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())


def _print_tally(tally: AppliedCounts, journal: Path | None) -> None:
    print(f"Applied: {tally.applied:,}")
    if tally.applied_earlier:
        print(f"Applied by an earlier run: {tally.applied_earlier:,}")
    for cause, count in tally.skipped.most_common():
        print(plain(f"Skipped: {count:,} ({cause})"))
    if journal:
        print(plain(f"Each one's result is in {journal}"))
