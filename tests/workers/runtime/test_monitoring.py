import json
import re
import shutil
from datetime import timedelta

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from activities import metrics
from activities.holds import pauses
from onceward import OncewardError
from tests.support.world import ROOT, eventually, id_of, run
from workers.gateway.refusals import REFUSALS
from workers.local.servers import free_port
from workers.operations import counts
from workers.runtime import monitoring
from workers.runtime.process import metrics_of

ALERTS = (ROOT / "deploy/prometheus/alerts.yml").read_text()
PANELS = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
EXPRESSIONS = re.findall("expr: (.*)", ALERTS) + [one["targets"][0]["expr"] for one in PANELS]


async def scrape(port):
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as response:
        return await response.text()


def values(text, selector):
    """Of the samples that a selector such as `name{label="value"}` picks."""
    name, wanted = selector.partition("{")[0], dict(re.findall(r'(\w+)="([^"]*)"', selector))
    return [
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and wanted.items() <= sample.labels.items()
    ]


async def showing(port, selector, value):
    async def shown():
        return values(text := await scrape(port), selector) == [value] and text

    return await eventually(shown)


async def test_a_new_worker_exports_all_that_alerts_name_and_logs_only_json(world):
    await world.prepare()
    world.tables["metrics"] = {"listen": f"127.0.0.1:{(port := free_port())}"}
    worker = await world.process()
    text = await showing(port, 'onceward_store_up{store="temporal"}', 1)
    for expression in (one for one in EXPRESSIONS if "onceward_outbox" not in one):  # the relay's
        (selector,) = re.findall(r"onceward_\w+(?:\{.*?\})?", expression)
        assert values(text, selector), selector
        labels = re.findall(r"\w+", "".join(re.findall(r"by (\(.*?\))", expression)))
        for label in labels:
            assert re.search(rf"^{selector.partition('{')[0]}\{{.*\b{label}=", text, re.M)
    assert values(text, 'onceward_closed_total{state="expired"}') == [0]
    assert set(metrics.WEBHOOK_RESULTS) == {"accepted", *REFUSALS}

    world.sandbox.act_out("refuse", times=1)  # its answer quotes the address
    request = world.request(batch="january", customer="c-4711")
    await world.client.send(request)
    text = await showing(port, 'onceward_closed_total{state="rejected"}', 1)
    # The SDK's core logs this by itself.
    await world.client.temporal.start_workflow("Misspelt", id="m", task_queue="onceward-bulk")
    await eventually(lambda: "Failing workflow task" in worker.log.read_text())
    await worker.stop()

    assert worker.process.returncode == 0
    lines = [json.loads(line) for line in worker.log.read_text().splitlines()]
    (call,) = (line for line in lines if line["event"] == "called a provider")
    assert (call["workflow_id"], call["outcome"]) == (id_of(request), "rejected")
    for private in (request["to"], "It is ready", "SG.sandbox-key"):
        assert private not in text + worker.log.read_text()
    assert not any(word in text for word in (request["key"], "january", "c-4711"))


async def test_gauges_follow_faults_and_drop_what_cannot_be_read(world, monkeypatch):
    monkeypatch.setattr(monitoring, "REFRESH_SECONDS", 0.3)
    monkeypatch.setattr(counts, "RECEIPT_DUE_AFTER", timedelta(0))
    monkeypatch.setenv("ONCEWARD_METRICS_LISTEN", f"127.0.0.1:{(port := free_port())}")
    await world.start(gateway=True)
    await world.exits.enter_async_context(metrics_of(world.context))
    with pytest.raises(OncewardError, match=r"in use.*ONCEWARD_METRICS_LISTEN"):
        await world.exits.enter_async_context(metrics_of(world.context))
    world.sandbox.act_out("bad-key", provider="texts")
    await pauses.pause(world.client.temporal, "pause:batch:february", by="ann")
    await world.submit_all([world.request("texts"), world.request(require_approval=True)])
    await world.submit_all([world.request() for _ in range(5)])

    await showing(port, 'onceward_open_breakers{provider="texts",cause="account_fault"}', 1)
    await showing(port, 'onceward_notifications{state="parked"}', 1)
    await showing(port, 'onceward_queue_workers{queue="onceward-bulk"}', 1)
    await showing(port, 'onceward_overdue_receipts{provider="mail"}', 5)
    assert "february" not in await showing(port, 'onceward_pauses{kind="batch"}', 1)

    world.sandbox.gateway_url = world.gateway_url
    await world.submit(world.request())
    await showing(port, 'onceward_overdue_receipts{provider="mail"}', 0)

    await world.stack.redis.kill()
    text = await showing(port, 'onceward_store_up{store="redis"}', 0)
    assert values(text, "onceward_open_breakers") == []
    assert values(text, 'onceward_notifications{state="parked"}') == [1]


def test_each_alert_has_a_runbook_section():
    sections = re.findall(r"^### (Onceward\w+)", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert sections == re.findall(r"alert: (\w+)", ALERTS)


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")
async def test_promtool_accepts_the_rules_their_tests_and_the_dashboard(tmp_path):
    queries = [one.replace("$__rate_interval", "1m") for one in EXPRESSIONS]
    rules = [{"record": f"query_{n}", "expr": query} for n, query in enumerate(queries)]
    (as_rules := tmp_path / "rules.yml").write_text(
        json.dumps({"groups": [{"name": "all", "rules": rules}]})
    )
    for arguments in (
        ("check", "config", "prometheus.yml"),
        ("test", "rules", "alerts_test.yml"),
        ("check", "rules", as_rules),
    ):
        ran = await run("promtool", *arguments, cwd=ROOT / "deploy/prometheus")
        assert ran.code == 0, ran.out + ran.err
