"""The sandbox over HTTP/1.1. Each provider lives below `/<name>`; `/` holds the controls."""

from contextlib import AsyncExitStack
from functools import partial

from aiohttp import web
from pydantic import ValidationError

from workers.sandbox.faults import Rule
from workers.sandbox.imitation import Call
from workers.sandbox.server import Act, Sandbox

_MAX_BODY_BYTES = 64 * 1024 * 1024
_LETTER_FIELDS = ("provider", "id", "at", "from_", "to", "subject", "text", "reference", "attempt")


async def listen(sandbox: Sandbox, stack: AsyncExitStack) -> None:
    app = web.Application(client_max_size=_MAX_BODY_BYTES)
    app.router.add_get("/messages", partial(_list_messages, sandbox))
    app.router.add_post("/faults", partial(_add_fault, sandbox))
    app.router.add_delete("/faults", partial(_clear_faults, sandbox))
    app.router.add_route("*", "/{provider}{path:/.*}", partial(_serve_provider, sandbox))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, sandbox.host, sandbox.port, backlog=1024).start()
    sandbox.port = runner.addresses[0][1]
    for imitation in sandbox.imitations.values():
        if imitation.protocol == "http":
            imitation.url = f"http://{sandbox.host}:{sandbox.port}/{imitation.name}"


async def _serve_provider(sandbox: Sandbox, request: web.Request) -> web.StreamResponse:
    imitation = sandbox.imitations.get(request.match_info["provider"])
    if imitation is None:
        raise web.HTTPNotFound
    if sandbox.drops_before_body(imitation):
        act = Act(None)
    else:
        headers = {name.lower(): value for name, value in request.headers.items()}
        path, body = request.match_info["path"], await request.read()
        act = await sandbox.handle(
            imitation, Call(request.method, path, dict(request.query), headers, body)
        )
    if act.reply and not act.cut_short:
        return web.Response(status=act.reply.status, body=act.reply.body, headers=act.reply.headers)
    response = web.StreamResponse()
    if act.reply:
        response = web.StreamResponse(status=act.reply.status, headers=act.reply.headers)
        response.content_length = len(act.reply.body) + 1
        await response.prepare(request)
        await response.write(act.reply.body[: len(act.reply.body) // 2])
    if request.transport:
        request.transport.close()
    return response


async def _list_messages(sandbox: Sandbox, request: web.Request) -> web.Response:
    to = request.query.get("to", "").replace(" ", "+")  # a typed + arrives as a space
    letters = sandbox.received_by(to) if to else sandbox.received
    messages = [
        {name.rstrip("_"): getattr(letter, name) for name in _LETTER_FIELDS} for letter in letters
    ]
    calls = sandbox.calls_to(to) if to else sandbox.calls
    return web.json_response({"calls": len(calls), "received": len(messages), "messages": messages})


async def _add_fault(sandbox: Sandbox, request: web.Request) -> web.Response:
    try:
        sandbox.script.add(Rule.model_validate_json(await request.read()))
    except ValidationError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    return web.Response(status=204)


async def _clear_faults(sandbox: Sandbox, _: web.Request) -> web.Response:
    sandbox.recover()
    return web.Response(status=204)
