"""Settings and requests for tests of admission that need no running service."""

from datetime import UTC, datetime, timedelta

from activities.admission.prepare import prepare
from activities.settings.loaded import LoadedSettings
from activities.settings.model import Settings
from onceward import Request
from workers.sandbox.server import imitation_of

ANYONE = {"sources": "*", "purposes": "*"}


def config_of(kinds, senders, templates_at=None, **tables):
    """`kinds` and `templates_at` are by each provider's name. No provider is listening."""
    providers = {}
    for name, kind in kinds.items():
        imitation = imitation_of(kind)
        imitation.url = f"{'smtp' if kind == 'smtp' else 'http'}://127.0.0.1:9"
        providers[name] = {"kind": kind, **imitation.settings()}
    for name, ids in (templates_at or {}).items():
        providers[name]["templates"] = ids
    senders = {name: {"channel": "email"} | ANYONE | table for name, table in senders.items()}
    return LoadedSettings(Settings(providers=providers, senders=senders, **tables))


def request_of(content, **fields):
    usual = {"source": "shop", "key": "1", "purpose": "receipt", "channel": "email"}
    return Request.read(usual | {"to": "zoe@example.com", "content": content} | fields)


def message_through(bench, content, **sender):
    """What the bench's adapter is given for a request with this content."""
    imitation = bench.imitation
    channel = bench.adapter.capabilities.channel
    table = {"channel": channel, "providers": "it", "from": imitation.from_ or "-"} | sender
    config = config_of({"it": imitation.kind}, {"bank": table})
    prepared = prepare(request_of(content, channel=channel, to=imitation.recipient(1)), config)
    now = datetime.now(UTC)
    return prepared.message("it", bench.message().reference, 1, now, now + timedelta(minutes=5))
