"""What admission settles for the rest of a run: its plan, and its template's text."""

from datetime import datetime, timedelta

from activities.admission.prepare import Prepared, check_horizon
from activities.privacy.masking import mask_address
from activities.privacy.sealing import as_text
from activities.recipients.spelling import spellings
from activities.settings.loaded import LoadedSettings
from onceward.codec import Codec
from onceward.request import Request
from workflows.lifecycle import facts
from workflows.lifecycle.plan import LIFECYCLE_VERSION, Plan
from workflows.lifecycle.steps import Admit
from workflows.request_copy import SMALL_BYTES


def plan_for(prepared: Prepared, config: LoadedSettings, task: Admit, fingerprint: str) -> Plan:
    request, settings = prepared.request, config.settings
    defaults = settings.priorities[request.priority]
    check_horizon(request, task.started_at)
    source = settings.sources.get(request.source)
    return Plan(
        version=LIFECYCLE_VERSION,
        source=request.source,
        key=request.key,
        channel=request.channel,
        priority=request.priority,
        purpose=request.purpose,
        sender=prepared.sender,
        provider=next(iter(prepared.from_by_provider)),
        to=mask_address(request.channel, request.to),
        to_digest=config.address_hashes(request.channel, request.to)[0],
        fingerprint=fingerprint,
        send_at=request.send_at,
        deadline=deadline_of(request, config, task.started_at, is_resend=bool(task.resend)),
        resend=task.resend,
        track_for=defaults.track_for if request.track_for is None else request.track_for,
        call_timeout=max(settings.providers[name].timeout for name in prepared.from_by_provider),
        summary=request.summary,
        batch=request.batch,
        customer=request.customer,
        has_fallback=request.fallback is not None,
        fallback_after=request.fallback.after if request.fallback else None,
        fallback_digest=_fallback_digest(request, config),
        confirm_states=source.states_to_confirm if source else [],
    )


def deadline_of(
    request: Request, config: LoadedSettings, started_at: datetime, *, is_resend: bool = False
) -> datetime:
    """A resend ignores those of the request's own times that have passed."""
    expires_at, send_at = (
        None if is_resend and moment and moment <= started_at else moment
        for moment in (request.expires_at, request.send_at)
    )
    lifetime = timedelta(seconds=config.settings.priorities[request.priority].expires_after)
    return expires_at or (send_at or started_at) + lifetime


def _fallback_digest(request: Request, config: LoadedSettings) -> str | None:
    if not (fallback := request.fallback):
        return None
    to = spellings(fallback.to).get(fallback.channel, fallback.to)
    return config.address_hashes(fallback.channel, to)[0]


def add_rendering(
    admitted: facts.Admitted, request: Request, rendered: Request, codec: Codec
) -> None:
    """A large request's other parts, such as attachments, are in the history already."""
    whole = codec.seal(rendered.to_json())
    if whole.ByteSize() <= SMALL_BYTES:
        admitted.rendered = as_text(whole)
    else:
        given = set(request.content.model_extra or ())
        fields = rendered.content.model_dump_json(exclude=given, exclude_defaults=True)
        admitted.rendered_fields = as_text(codec.seal(fields.encode()))
