"""A request that its caller did not encrypt stays readable in Temporal. It is refused or noted."""

from temporalio.api.common.v1 import Payload

from activities.context import Context
from activities.database.plain_starts import PlainStarts
from onceward.codec import is_encrypted
from onceward.errors import InvalidRequest


async def check_encrypted(context: Context, request: Payload, source: str) -> None:
    config = context.config
    if is_encrypted(request) or not config.codec.encrypts:
        return
    if config.settings.encryption.require:
        raise InvalidRequest(
            "request", "must be encrypted, as the settings have encryption.require"
        )
    await context.database.part(PlainStarts).note(source)
