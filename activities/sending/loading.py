"""Turns a step's arguments into a message that is ready to send."""

from dataclasses import dataclass

from temporalio.common import RawValue

from activities.admission.prepare import Prepared, prepare_admitted
from activities.admission.reading import NotRead, read_request
from activities.attachments.checks import within_limits
from activities.attachments.files import has_files
from activities.context import Context
from activities.database.connection import DATABASE_DOWN, DatabaseUnavailable
from activities.database.data_key import DataKey, DataKeyLocked
from activities.sending.options import ProviderOption, options_for
from activities.settings.loaded import LoadedSettings
from activities.unsubscribe.key import key_for_link
from activities.unsubscribe.links import topic_of
from onceward.content import EmailContent, TemplateContent
from onceward.errors import InvalidRequest, MissingKey, Undecryptable
from onceward.request import Request
from workflows.lifecycle.facts import Blocked, HoldCode, PermitVoid
from workflows.lifecycle.plan import LIFECYCLE_VERSION
from workflows.lifecycle.steps import CallSpec, Recover


@dataclass(frozen=True)
class Checked:
    """A request that admission has just prepared, under these settings."""

    prepared: Prepared
    config: LoadedSettings


@dataclass(frozen=True)
class Sendable:
    spec: CallSpec
    request: Request
    options: list[ProviderOption]
    config: LoadedSettings
    has_backup: bool
    """More than one provider could carry it, whatever its permit allows."""

    @property
    def has_files(self) -> bool:
        """Its messages lack the bytes of some attachments until a `FileLoader` has read them."""
        return has_files(self.request.content)


async def load(
    context: Context, spec: CallSpec, given: RawValue | Checked
) -> Sendable | Blocked | PermitVoid:
    """A problem on this worker may not stop the next, so it only ever holds the notification."""
    config = context.config
    if spec.version > LIFECYCLE_VERSION:
        return Blocked(code=HoldCode.WORKER_ERROR, reason="an older worker took its dispatch")
    try:
        if isinstance(given, Checked):
            request = given.prepared.request
        else:
            request = await read_request(context, given, config.codec, rendered=True)
        data_key = await _key_if_needed(context, config, spec, request)
        if isinstance(given, Checked) and given.config is config and not data_key:
            prepared = given.prepared
        else:
            prepared = prepare_admitted(request, config, spec.sender, data_key)
        prepared = within_limits(prepared, spec.files, config)
    except DatabaseUnavailable:
        return DATABASE_DOWN
    except DataKeyLocked as error:
        return Blocked(code=HoldCode.SETTINGS, reason=str(error))
    except (MissingKey, Undecryptable) as error:
        return Blocked(code=HoldCode.MISSING_KEY, reason=str(error))
    except InvalidRequest as error:
        return Blocked(code=HoldCode.SETTINGS, reason=f"the settings have changed: {error}")
    except NotRead as error:
        return error.blocked
    if data_key:
        prepared = prepared.with_link_headers()
    if not (options := options_for(prepared, spec, config)):
        return PermitVoid()
    return Sendable(spec, prepared.request, options, config, len(prepared.from_by_provider) > 1)


async def _key_if_needed(
    context: Context, config: LoadedSettings, spec: CallSpec, request: Request
) -> DataKey | None:
    """For the unsubscribe link. A recovery sends nothing, so it must not wait for the database."""
    takes_link = isinstance(request.content, EmailContent | TemplateContent)
    if takes_link and topic_of(request, config.settings) and not isinstance(spec, Recover):
        return await key_for_link(context, request.priority)
    return None
