"""The calls that read, add and lift opt-outs. The address is in the body, as proxies log URLs."""

from datetime import UTC, datetime

from starlette.responses import Response

from activities.context import Context
from activities.database.opt_outs import OptOut, OptOuts
from activities.database.source_opt_outs import SourceOptOuts
from activities.providers.contract import Suppression
from activities.recipients.spelling import evident_channel, spelling
from onceward.content import Channel
from onceward.errors import InvalidRequest
from workers.gateway.api.calls import Call, answer
from workers.gateway.api.models import OptOutEntries, OptOutEntry, Recipient, Unsubscribe
from workers.gateway.api.problems import Refusal
from workers.operations.suppressions import name_of


class OptOutCalls:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._all = context.database.part(OptOuts)
        self._own = context.database.part(SourceOptOuts)

    async def check(self, call: Call) -> Response:
        return answer(await self._entries(call, *_spelt(await call.read(Recipient))))

    async def add(self, call: Call) -> Response:
        asked = await call.read(Unsubscribe)
        channel, address = _spelt(asked)
        purposes = self._context.config.settings.purposes.values()
        if asked.topic and not any(one.topic == asked.topic for one in purposes):
            raise InvalidRequest("topic", "belongs to no purpose, so it would block nothing")
        entry = OptOut(
            channel=channel,
            address=address,
            reason=Suppression.UNSUBSCRIBE,
            topic=asked.topic or "",
            at=datetime.now(UTC),
            origin=call.signature,
        )
        await self._own.add(await self._context.data_key(), entry)
        return answer(await self._entries(call, channel, address))

    async def lift(self, call: Call) -> Response:
        asked = await call.read(Unsubscribe)
        channel, address = _spelt(asked)
        hashed = (await self._context.data_key()).address_hash(channel, address)
        await self._own.lift(hashed, channel, call.signature, asked.topic or "")
        left = await self._entries(call, channel, address)
        if (Suppression.UNSUBSCRIBE, asked.topic) in [(e.reason, e.topic) for e in left.entries]:
            raise Refusal(403, "someone else has reported it, so this source cannot lift it")
        return answer(left)

    async def _entries(self, call: Call, channel: Channel, address: str) -> OptOutEntries:
        hashed = (await self._context.data_key()).address_hash(channel, address)
        own_topics = await self._own.own_topics(hashed, channel, call.signature)
        return OptOutEntries(
            entries=[
                OptOutEntry(
                    reason=one.reason,
                    topic=one.topic or None,
                    at=one.at,
                    can_lift=one.reason is Suppression.UNSUBSCRIBE and one.topic in own_topics,
                )
                for one in sorted(await self._all.find([hashed]), key=name_of)
                if one.channel is channel
            ]
        )


def _spelt(recipient: Recipient) -> tuple[Channel, str]:
    if not (channel := recipient.channel or evident_channel(recipient.address)):
        raise InvalidRequest("channel", "is required, as this is no email address or phone number")
    try:
        return channel, spelling(channel, recipient.address)
    except ValueError as error:
        raise InvalidRequest("address", str(error)) from None
