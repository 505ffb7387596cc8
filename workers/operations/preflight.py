"""`onceward setup --check`: what would go wrong in production. It changes and sends nothing."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from activities.database.connection import Database, DatabaseUnavailable
from activities.database.data_key import DataKeyLocked, DataKeys
from activities.database.health import read_database_state
from activities.database.opt_outs import OptOuts
from activities.privacy.masking import scrub, secrets_in
from activities.providers.contract import Adapter
from activities.settings.file import load_settings, require_settings
from activities.settings.loaded import BadSettings, LoadedSettings
from activities.store.connection import UNAVAILABLE, Store
from onceward import Channel, OncewardError
from onceward.client import connect_temporal
from workers.operations.connect import read_configured_ties
from workers.operations.search_attributes import require_attributes
from workflows.lifecycle.timing import KEPT_PAST_CLOSE

Status = Literal["ok", "warning", "failed", "not checked"]
_TEMPORAL_SECONDS = 20


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Status
    detail: str = ""

    @property
    def stops_every_send(self) -> bool:
        """The subject of a finding about one provider starts with its name and a colon."""
        return self.status == "failed" and ":" not in self.subject


async def run_preflight(path: Path | None) -> list[Finding]:
    config = None
    try:
        config = LoadedSettings(load_settings(path := require_settings(path)))
        config.require_encryption_choice()
        findings = _settings(path, config)
    except BadSettings as error:
        findings = [Finding("settings", "failed", line) for line in str(error).splitlines()]
    checks = [_temporal()]
    if config:
        checks += [_redis(config), _database(config), _installation(path)]
        checks += [_provider(name, config) for name in config.adapters]
    else:
        findings.append(
            Finding("redis, database and providers", "not checked", "fix the settings first")
        )
    for found in await asyncio.gather(*map(_gathered, checks)):
        findings += found
    if config:
        await config.close()
    return findings


async def _gathered(check: AsyncIterator[Finding]) -> list[Finding]:
    return [finding async for finding in check]


def _settings(path: Path, config: LoadedSettings) -> list[Finding]:
    findings = [Finding("settings", "ok", str(path))]
    if not config.settings.senders:
        findings.append(Finding("senders", "warning", "there are none, so nothing can be sent"))
    has_topics = any(purpose.topic for purpose in config.settings.purposes.values())
    if has_topics and not config.settings.gateway.public_url:
        lacking = "without gateway.public_url, messages with a topic get no link or headers"
        findings.append(Finding("unsubscribe links", "warning", lacking))
    if not config.codec.encrypts:
        findings.append(Finding("encryption", "warning", "off: Temporal stores requests plain"))
    return findings + _staging(config)


def _staging(config: LoadedSettings) -> list[Finding]:
    """A warning, as it must be noticed if it reaches production."""
    if (staging := config.settings.staging) is None:
        return []
    allowed = f"only {', '.join(staging.allow)}" if staging.allow else "nobody"
    others = "rejected"
    if staging.redirect:
        others = f"redirected on {', '.join(staging.redirect)}, and rejected on any other channel"
    findings = [Finding("staging", "warning", f"on: it allows {allowed}. The rest are {others}")]
    for name, source in config.settings.sources.items():
        to, is_redirected = source.confirm_to, Channel.WEBHOOK in staging.redirect
        if to and not (is_redirected or config.may_reach(Channel.WEBHOOK, to)):
            stopped = f"they are rejected, as {to} is not in staging.allow"
            findings.append(Finding(f"staging: confirmations to {name}", "warning", stopped))
    return findings


async def _temporal() -> AsyncIterator[Finding]:
    try:
        async with asyncio.timeout(_TEMPORAL_SECONDS):
            temporal = await connect_temporal()
            attributes = await _attributes(temporal)
            retention = await _retention(temporal)
    except (OncewardError, RPCError, TimeoutError) as error:
        yield Finding("temporal", "failed", str(error) or "no answer in time")
        return
    yield Finding("temporal", "ok", f"namespace {temporal.namespace}")
    yield attributes
    yield retention


async def _attributes(temporal: Client) -> Finding:
    try:
        await require_attributes(temporal)
    except OncewardError as error:
        return Finding("search attributes", "failed", str(error))
    return Finding("search attributes", "ok")


async def _retention(temporal: Client) -> Finding:
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    try:
        described = await temporal.workflow_service.describe_namespace(request)
    except RPCError as error:
        return Finding("retention", "not checked", str(error))
    kept = described.config.workflow_execution_retention_ttl.ToTimedelta()
    said = f"a closed notification can be read for {kept.total_seconds() / 3600:g} h"
    if kept < KEPT_PAST_CLOSE:
        return Finding("retention", "warning", f"{said}, less than its key is kept. Raise it")
    return Finding("retention", "ok", said)


async def _redis(config: LoadedSettings) -> AsyncIterator[Finding]:
    store = Store(config.settings.redis)
    try:
        await store.server.ping()
        if (info := await store.server.info()) is not None:
            findings = _judge_redis(info)
        else:
            unseen = "INFO is forbidden. It needs appendonly yes and maxmemory-policy noeviction"
            findings = [Finding("redis", "ok"), Finding("redis durability", "not checked", unseen)]
        fault = await store.server.write_fault()
        findings.append(Finding("redis writes", "failed" if fault else "ok", fault or ""))
        for finding in findings:
            yield finding
    except UNAVAILABLE as error:
        yield Finding("redis", "failed", str(error))
    finally:
        await store.close()


async def _database(config: LoadedSettings) -> AsyncIterator[Finding]:
    async with Database(config.settings.database.url.get_secret_value()) as database:
        try:
            state = await read_database_state(database)
            yield Finding(
                "database", "ok" if state.schema == "current" else "failed", state.summary()
            )
            if state.schema == "current":
                yield Finding(
                    "database writes", "failed" if state.fault else "ok", state.fault or ""
                )
                named = {purpose.topic for purpose in config.settings.purposes.values()}
                if unused := sorted(await database.part(OptOuts).topics() - named):
                    said = (
                        f"opt-outs from {', '.join(unused)} stop nothing: no purpose has the topic"
                    )
                    yield Finding("topics", "warning", said)
                await database.part(DataKeys).open(config.codec)
        except DatabaseUnavailable as error:
            yield Finding("database", "failed", str(error))
        except DataKeyLocked as error:
            yield Finding("data key", "failed", str(error))


async def _installation(path: Path | None) -> AsyncIterator[Finding]:
    ties = await read_configured_ties(path)
    if problem := ties.problem():
        yield Finding("installation", "failed", problem)
    elif ties.unread:
        yield Finding("installation", "not checked", f"{' and '.join(ties.unread)} did not answer")
    else:
        yield Finding("installation", "ok", ties.id or "")


def _judge_redis(info: dict[str, Any]) -> list[Finding]:
    version, policy = str(info.get("redis_version", "7")), info.get("maxmemory_policy")
    problems = {
        f"version {version}; the scripts need 7 or later": int(version.partition(".")[0]) < 7,
        "it is a replica, and takes no writes": info.get("role") == "slave",
        "it is a cluster; the scripts need a single primary": info.get("cluster_enabled"),
    }
    findings = [Finding("redis", "failed", said) for said, found in problems.items() if found]
    persistence: tuple[Status, str] = ("ok", "append-only file")
    if "aof_enabled" not in info:
        persistence = ("not checked", "the server does not say. It needs appendonly yes")
    elif not info["aof_enabled"]:
        persistence = ("warning", "a restart can lose claims and events. Set appendonly yes")
    elif info.get("aof_last_write_status") == "err":
        persistence = ("failed", "the append-only file cannot be written")
    eviction: tuple[Status, str] = ("ok", "noeviction")
    if policy is None:
        eviction = ("not checked", "the server does not say. It needs maxmemory-policy noeviction")
    elif policy != "noeviction":
        eviction = ("failed", f"{policy} drops what stops repeats. Set maxmemory-policy noeviction")
    return [
        *(findings or [Finding("redis", "ok", f"version {version}")]),
        Finding("redis persistence", *persistence),
        Finding("redis eviction", *eviction),
    ]


async def _provider(name: str, config: LoadedSettings) -> AsyncIterator[Finding]:
    adapter = config.adapters[name]
    problems: dict[str, str | None]
    try:
        async with asyncio.timeout(3 * adapter.settings.timeout):
            problems = {one.subject: one.problem for one in await adapter.diagnose()}
    except Exception as error:  # its text could quote a secret
        problems = {"credentials": f"the check did not finish ({type(error).__name__})"}
    for subject in ["credentials", *(["lookup"] if adapter.capabilities.lookup else [])]:
        title = f"{name}: {subject}"
        if subject == "lookup" and problems.get("credentials"):
            yield Finding(title, "not checked", "fix the credentials first")
        elif subject not in problems:
            yield Finding(title, "not checked", f"{adapter.title} has no harmless call for it")
        elif problem := problems[subject]:
            cost = ". Unknown sends will wait for an operator" if subject == "lookup" else ""
            yield Finding(title, "failed", scrub(problem, [*secrets_in(adapter.settings)]) + cost)
        else:
            yield Finding(title, "ok")
    if adapter.capabilities.events:
        yield _events(f"{name}: events", adapter)
    for (sender, provider), from_ in config.from_addresses.items():
        is_checkable = provider == name and not problems.get("credentials")
        if is_checkable and (problem := await adapter.diagnose_sender(from_)):
            said = scrub(problem, [*secrets_in(adapter.settings)])
            yield Finding(f"{name}: sender {sender}", "failed", said)


def _events(subject: str, adapter: Adapter[Any, Any]) -> Finding:
    setting = adapter.verifies_with if hasattr(adapter.settings, adapter.verifies_with) else None
    unset = [setting] if setting and not getattr(adapter.settings, setting) else []
    unset += [] if adapter.webhook_url else ["gateway.public_url"]
    if unset:
        cost = "receipts, bounces and opt-outs may not arrive"
        return Finding(subject, "warning", f"without {' and '.join(unset)}, {cost}")
    if setting is None:
        return Finding(subject, "not checked", "its adapter has its own way to verify them")
    return Finding(subject, "ok", f"taken at {adapter.webhook_url}")
