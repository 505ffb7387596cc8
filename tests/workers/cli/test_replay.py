import asyncio
import json
import re
import sys
from os import environ
from pathlib import Path

from sqlalchemy import delete

from activities.database.record_table import records
from tests.support.operating import QUICK_REVIEW, cli, in_review
from tests.support.world import eventually, id_of, in_seconds
from workers.operations.backlog import applying, candidates
from workflows.lifecycle import outcomes
from workflows.lifecycle.facts import Blame

NOW = ("--apply", "--yes", "--json")


async def parked(world, **fields):
    """After one 503. A success follows, or a few of these would open the breaker."""
    request = world.request(**fields)
    world.sandbox.act_out("unavailable", to=request["to"], times=1)
    assert (await world.client.send(request)).state == "parked"
    await world.client.send(world.request(fields.get("provider")))
    return request


async def test_a_saved_plan_sends_just_what_was_previewed_and_only_once(
    world, monkeypatch, tmp_path
):
    monkeypatch.setattr(outcomes, "MAX_ATTEMPTS", 1)
    monkeypatch.setattr(outcomes, "_blame", lambda _: Blame.CULPRIT)
    await world.prepare(**QUICK_REVIEW)
    world.tables["recipient_cap"] = {"count": 1, "per": "1h"}
    await world.start()
    plain, fails_again, overtaken, dropped = [await parked(world) for _ in range(4)]
    text = await parked(world, provider="texts", priority="bulk")
    code = await parked(world, priority="critical")
    doubtful = await in_review(world)
    await world.submit_all(
        [
            waiting := world.request(require_approval=True),
            world.request(to=plain["to"]),
            world.request(require_approval=True, expires_at=in_seconds(1)),
        ]
    )
    await world.has(1, "expired")
    await world.has(8, "parked")
    await world.has(1, "review")

    calls = len(world.sandbox.calls)
    seen = (await cli(world, "replay", "--json", "--save", plan := tmp_path / "night")).json
    assert (seen["count"], seen["may_have_arrived"], seen["result"]) == (5, 5, None)
    assert seen["by_channel"] == {"email": 4, "sms": 1}
    assert seen["by_priority"] == {"normal": 4, "bulk": 1}
    assert sum(seen["by_reason"].values()) == 5
    assert seen["left_out"] == dict.fromkeys(
        ("critical", "expired", "require_approval", "recipient_cap", "review"), 1
    )
    declined = await world.cli("replay", "--apply", stdin=b"n\n")
    assert declined.code == 1
    assert "Would send: 5" in declined.out
    assert "may get it twice" in declined.out
    assert len(world.sandbox.calls) == calls

    newcomer = await parked(world)
    await world.client.abandon(id_of(dropped), by="ana")
    world.sandbox.act_out("unavailable", to=overtaken["to"], times=1)
    await world.client.approve(id_of(overtaken), by="ana")
    await world.reaches(overtaken, "parked")
    world.sandbox.act_out("unavailable", to=fails_again["to"], times=1)
    result = (await cli(world, "replay", "--plan", plan, "--by", "bo", *NOW)).json["result"]
    assert result["applied"] == 3
    assert result["skipped"] == {
        "it is now unresolved": 1,
        "it has been tried again since the preview": 1,
    }
    assert (await world.reaches(plain, "accepted")).attempts[-1].permit.by == "bo"
    await world.reaches(text, "accepted")
    await world.reaches(fails_again, "parked")

    again = (await cli(world, "replay", "--plan", plan, *NOW)).json["result"]
    assert (again["applied"], again["applied_earlier"]) == (0, 3)
    # With no journal and a recheck that comes too early, the workflows themselves refuse.
    next(tmp_path.glob("night.*.done")).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(applying.PlanRun, "_what_changed", lambda *_: asyncio.sleep(0))
        raced = (await cli(world, "replay", "--plan", plan, *NOW)).json["result"]
    assert raced["applied"] == 0
    assert any(cause.startswith("already approved by bo") for cause in raced["skipped"])
    assert [len(world.calls(one)) for one in (plain, text, fails_again, overtaken)] == [2] * 4
    assert [len(world.calls(one)) for one in (dropped, code, doubtful, newcomer)] == [1] * 4
    assert world.calls(waiting) == []

    assert (await cli(world, "replay", "--state", "review", *NOW)).json["result"]["applied"] == 1
    await world.reaches(doubtful, "accepted")
    assert [world.received(one) for one in (plain, text, doubtful)] == [1] * 3


async def test_a_killed_replay_resumes_as_it_said_and_sends_each_once(world, tmp_path):
    await world.start()
    await world.submit_all(requests := [world.request(require_approval=True) for _ in range(30)])
    await world.has(30, "parked")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "workers.cli", "replay", "--code", "require_approval"),
        *("--apply", "--yes", "--concurrency", "1"),
        env={**environ, **world.stack.env, "TMPDIR": str(tmp_path)},
        stderr=asyncio.subprocess.PIPE,
    )
    await eventually(lambda: len(world.sandbox.calls) >= 3)
    process.kill()
    plan = Path(re.search(r"--plan (\S+)", (await process.communicate())[1].decode())[1])
    with next(plan.parent.glob("*.done")).open("a") as journal:
        journal.write('{"workflow_id": "half a li')

    resumed = await cli(world, "replay", "--plan", plan, *NOW)
    assert resumed.json["result"]["applied"] > 0
    assert resumed.json["result"]["applied_earlier"] > 0
    assert "30 of 30 done" in resumed.err
    await world.has(30, "accepted")
    assert [len(world.calls(request)) for request in requests] == [1] * 30


async def test_abandoning_a_batch_misses_none_that_lack_a_record(world):
    await world.start()
    batch = "wrong?"
    recorded, behind = (world.request(batch=batch, send_at=in_seconds(600)) for _ in range(2))
    await world.submit_all([recorded, behind])
    await world.has(2, "scheduled")
    await world.stop_worker()
    unsaved = delete(records).where(records.c.workflow_id == id_of(behind))
    await world.database.write(lambda connection: connection.execute(unsaved))
    await world.submit_all([unread := world.request(batch=batch), world.request(batch="right")])
    await world.client.temporal.start_workflow("Notification", 7, id="bad", task_queue="none")

    async def indexed():
        return await world.count("OncewardState IS NULL") == 3

    await eventually(indexed)
    plan = world.stack.folder / "plan"
    assert (await cli(world, "abandon", "--batch", batch, "--save", plan)).code == 0
    planned = [json.loads(line)["workflow_id"] for line in plan.read_text().splitlines()[1:]]
    assert sorted(planned) == sorted(map(id_of, (recorded, behind, unread)))


async def test_abandon_and_mark_sent_take_filters_and_plans_too(world, monkeypatch, tmp_path):
    monkeypatch.setattr(candidates, "_INDEX_LAG_SECONDS", 0)
    await world.start(**QUICK_REVIEW)
    arrived = await in_review(world, "take-then-drop", batch="good")
    doubtful = await in_review(world, batch="wrong")
    later, spared = (world.request(batch=b, send_at=in_seconds(600)) for b in ("wrong", "good"))
    await world.submit_all([later, spared])
    await world.has(2, "scheduled")
    await world.has(2, "review")

    seen = await cli(world, "abandon", "--batch", "wrong", "--save", plan := tmp_path / "wrong")
    assert "Would abandon: 2" in seen.out
    (broken := tmp_path / "broken").write_text(plan.read_text() + "{oops\n")
    (foreign := tmp_path / "foreign").write_text(plan.read_text().replace('"test-', '"prod-'))
    for arguments, said in {
        ("abandon",): "at least one filter",
        ("abandon", "--batch", " "): "--batch",
        ("abandon", "--batch", "good", "--save", plan): "exists",
        ("abandon", "--plan", plan, "--batch", "good"): "takes no filters",
        ("abandon", "--plan", broken): "line 4",
        ("abandon", "--plan", foreign): "namespace 'prod-",
        ("abandon", "--plan", tmp_path / "none"): "No such file",
        ("replay", "--plan", plan): "is a plan for `onceward abandon`",
        ("replay", "--state", "unknown"): "parked, rejected, review",
    }.items():
        refused = await cli(world, *arguments, *NOW)
        assert refused.code != 0
        assert said in refused.err, arguments
    assert (await world.client.status(id_of(later))).decisions == []

    assert (await cli(world, "abandon", "--plan", plan, *NOW)).json["result"]["applied"] == 2
    assert (await cli(world, "mark-sent", "--batch", "good", *NOW)).json["result"]["applied"] == 1
    states = [
        (await world.client.status(id_of(r))).state for r in (later, doubtful, arrived, spared)
    ]
    assert states == ["cancelled", "unresolved", "accepted", "scheduled"]
    assert len(world.sandbox.calls) == 2

    await world.stop_worker()
    monkeypatch.setattr(applying, "ANSWER_SECONDS", 0.5)
    unheard = await cli(world, "abandon", "--key", spared["key"], "--save", tmp_path / "p", *NOW)
    assert (unheard.code, json.loads(unheard.out)["result"]["unanswered"]) == (1, 1)
