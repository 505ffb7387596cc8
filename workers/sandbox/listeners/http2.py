"""The sandbox over cleartext HTTP/2, with a port of its own for each provider."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import cast
from urllib.parse import parse_qsl

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError

from workers.sandbox.imitation import Call, Imitation
from workers.sandbox.server import Sandbox


async def listen(sandbox: Sandbox, stack: AsyncExitStack) -> None:
    connections: set[_Connection] = set()

    def hang_up() -> None:
        for connection in connections:
            connection.transport.close()

    for imitation in sandbox.imitations.values():
        if imitation.protocol == "http2":
            connect = partial(_Connection, sandbox, imitation, connections)
            server = await asyncio.get_running_loop().create_server(connect, sandbox.host, 0)
            stack.callback(server.close)
            imitation.url = f"http://{sandbox.host}:{server.sockets[0].getsockname()[1]}"
    stack.callback(hang_up)


class _Connection(asyncio.Protocol):
    """Cutting it also cuts the other calls that it carries, as with a real server."""

    def __init__(self, sandbox: Sandbox, imitation: Imitation, peers: set[_Connection]) -> None:
        self._sandbox, self._imitation, self._peers = sandbox, imitation, peers
        self._h2 = H2Connection(H2Configuration(client_side=False))
        self._arriving: dict[int, tuple[dict[str, str], bytearray]] = {}
        self._answering: dict[int, asyncio.Task[None]] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._peers.add(self)
        self._h2.initiate_connection()
        self._flush()

    def connection_lost(self, error: Exception | None) -> None:
        self._peers.discard(self)
        for task in self._answering.values():
            task.cancel()

    def data_received(self, data: bytes) -> None:
        try:
            for event in self._h2.receive_data(data):
                if not self.transport.is_closing():
                    self._handle(event)
        except ProtocolError:
            self._cut()
        self._flush()

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived() if self._sandbox.drops_before_body(self._imitation):
                self._cut()
            case events.RequestReceived(stream_id=stream):
                headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
                self._arriving[stream] = (headers, bytearray())
            case events.DataReceived(stream_id=stream):
                self._arriving[stream][1].extend(event.data)
                self._h2.acknowledge_received_data(event.flow_controlled_length, stream)
            case events.StreamEnded(stream_id=stream):
                headers, body = self._arriving.pop(stream)
                path, _, query = headers[":path"].partition("?")
                call = Call(headers[":method"], path, dict(parse_qsl(query)), headers, bytes(body))
                task = self._answering[stream] = asyncio.create_task(self._answer(stream, call))
                task.add_done_callback(lambda _: self._answering.pop(stream))
            case events.StreamReset(stream_id=stream):
                # The caller gave up on a hang, which must not cut its other calls later.
                self._arriving.pop(stream, None)
                if stream in self._answering:
                    self._answering[stream].cancel()

    async def _answer(self, stream: int, call: Call) -> None:
        act = await self._sandbox.handle(self._imitation, call)
        if reply := act.reply:
            body = reply.body[: len(reply.body) // 2] if act.cut_short else reply.body
            with suppress(ProtocolError):  # the caller has gone
                headers = [(":status", str(reply.status)), *reply.headers.items()]
                self._h2.send_headers(stream, headers)
                self._h2.send_data(stream, body, end_stream=not act.cut_short)
            self._flush()
        if not reply or act.cut_short:
            self._cut()

    def _flush(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(self._h2.data_to_send())

    def _cut(self) -> None:
        self._flush()
        self.transport.close()
