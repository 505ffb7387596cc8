"""How long a login code, a provider's webhook and a person at the CLI have to wait."""

import asyncio
import json
import os
import statistics
import sys
import time
from itertools import product

from benchmarks.contenders import statements
from onceward.concurrency import map_concurrently
from workers.cli.output import print_table
from workers.local.demo.night import until_settled
from workers.local.throwaway import throwaway_stack, throwaway_temporal


async def codes_behind_bulk(backlog=3000, codes=30):
    async with (
        throwaway_temporal(durable=True) as temporal,
        throwaway_stack(temporal, {"mail": "sendgrid"}) as stack,
    ):
        await map_concurrently(statements(backlog, priority="bulk"), stack.client.submit)
        async with stack.process("worker"):
            delays = []
            for code in statements(codes, priority="critical"):
                await asyncio.sleep(0.5)
                delays.append(await _seconds_to_provider(stack, code))
            waiting = backlog + codes - len(stack.sandbox.received)
    print(
        f"{codes} codes behind {backlog:,} bulk ({waiting:,} still waited at the end):"
        f" median {statistics.median(delays):.2f} s, slowest {max(delays):.2f} s"
    )


async def codes_behind_poison(poison=50, codes=6):
    """Each code finds the hold open again, with the poison messages waiting in it."""
    rows = []
    for fault, priority in product(("unavailable", "forbidden", "unlisted"), ("bulk", "critical")):
        async with (
            throwaway_temporal() as temporal,
            throwaway_stack(temporal, {"mail": "sendgrid"}) as stack,
            stack.process("worker"),
        ):
            delays = []
            for code in statements(codes, priority="critical"):
                for request in (bad := statements(poison, priority=priority)):
                    stack.sandbox.act_out(fault, to=request["to"])
                await map_concurrently(bad, stack.client.submit)
                await asyncio.sleep(1 + len(delays))
                delays.append(await _seconds_to_provider(stack, code))
        rows.append((fault, priority, f"{statistics.median(delays):.2f}", f"{max(delays):.2f}"))
    print_table([f"{poison} that always meet", "Their priority", "Median, s", "Slowest, s"], rows)


async def codes_beside_a_hang(hanging=500, codes=20):
    """One provider hangs on every call, at the codes' own priority. Another takes the codes."""
    async with (
        throwaway_temporal(durable=True) as temporal,
        throwaway_stack(
            temporal, {"mail": "sendgrid", "other": "postmark"}, concurrency=hanging, timeout=30
        ) as stack,
        stack.process("worker"),
    ):
        fields = {"priority": "critical", "sender": "bank-other"}
        parked = statements(codes, require_approval=True, **fields)
        ids = [(await stack.client.send(request)).workflow_id for request in parked]
        stack.sandbox.act_out("hang", provider="mail")
        stuck = statements(hanging, priority="critical", sender="bank-mail")
        await map_concurrently(stuck, stack.client.submit)
        async with asyncio.timeout(25):
            while len(stack.sandbox.calls) < hanging:
                await asyncio.sleep(0.05)
        rows = {"A new code": [], "An approval": []}
        for code, request, id_ in zip(statements(codes, **fields), parked, ids, strict=True):
            rows["A new code"].append(await _seconds_to_provider(stack, code))
            approval = stack.client.temporal.get_workflow_handle(id_).signal("approve")
            rows["An approval"].append(await _seconds_until_received(stack, request, approval))
        assert time.time() - stack.sandbox.calls[0].at < 30, "the first calls no longer hung"
        await stack.sandbox.__aexit__()
    print_table(
        [f"Beside {hanging} hanging calls", "Median, s", "Slowest, s"],
        [(name, f"{statistics.median(s):.2f}", f"{max(s):.2f}") for name, s in rows.items()],
    )


async def _seconds_to_provider(stack, request):
    return await _seconds_until_received(stack, request, stack.client.submit(request))


async def _seconds_until_received(stack, request, cause):
    began = time.time()
    await cause
    async with asyncio.timeout(120):
        while not (letters := stack.sandbox.received_by(request["to"])):
            await asyncio.sleep(0.02)
    return letters[0].at - began


async def _command_seconds(stack, *arguments):
    timings = []
    for _ in range(3):
        began = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "workers.cli", *arguments),
            env=os.environ | stack.env,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
        )
        assert await process.wait() in (0, 1), arguments
        timings.append(time.perf_counter() - began)
    return statistics.median(timings)


async def _batch_seconds(stack, size):
    mail, letters = stack.sandbox.imitations["mail"], stack.sandbox.received
    events = [
        mail.event(letters[n % len(letters)], "open", sg_event_id=f"{size}-{n}")
        for n in range(size)
    ]
    webhook, url = mail.signed(events), stack.tables["gateway"]["public_url"]
    began = time.perf_counter()
    assert await stack.sandbox.post(f"{url}/webhooks/mail", webhook) == 200
    return time.perf_counter() - began


async def interfaces(usual=300):
    """Every short command and the gateway, with `usual` notifications and with ten times that."""
    timings = {}
    async with (
        throwaway_temporal(durable=True) as temporal,
        throwaway_stack(temporal, {"mail": "sendgrid"}) as stack,
        stack.process("worker"),
        stack.process("gateway"),
    ):
        requests = []
        for total in (usual, 10 * usual):
            more = total - len(requests)
            parked = statements(more // 2, batch="jan", require_approval=True)
            requests += (new := statements(more - len(parked), batch="jan", customer="c") + parked)
            await map_concurrently(new, stack.client.submit)
            await until_settled(stack)
            one, id_ = requests[0], f"statements:email:{requests[0]['key']}"
            file = stack.folder / "run.jsonl"
            file.write_text("".join(json.dumps(request) + "\n" for request in requests))
            commands = {
                "--help": ["--help"],
                "schema": ["schema"],
                "setup --check": ["setup", "--check"],
                "send (a repeat)": ["send", json.dumps(one)],
                "send --file --dry-run": ["send", "--file", file, "--dry-run"],
                "send --file (all repeats)": ["send", "--file", file],
                "show": ["show", id_],
                "list": ["list"],
                "list --to": ["list", "--to", one["to"]],
                "status": ["status"],
                "status --batch": ["status", "--batch", "jan"],
                "approve": ["approve", id_],
                "mark-sent": ["mark-sent", id_],
                "abandon --batch (dry run)": ["abandon", "--batch", "jan"],
                "replay (dry run)": ["replay"],
                "pause": ["pause", "--batch", "none"],
                "resume": ["resume", "--batch", "none"],
                "erase (dry run)": ["erase", "--to", one["to"]],
                "suppressions list": ["suppressions", "list"],
            }
            for name, arguments in commands.items():
                timings.setdefault(name, []).append(await _command_seconds(stack, *arguments))
        # Last, as forwarding these keeps the machine busy for a while.
        timings["gateway: 100 events, then 1,000"] = [
            await _batch_seconds(stack, size) for size in (100, 1000)
        ]
    rows = [(name, *(f"{seconds:.2f}" for seconds in both)) for name, both in timings.items()]
    print_table(["Seconds", f"{usual:,} notifications", f"{10 * usual:,}"], rows)
