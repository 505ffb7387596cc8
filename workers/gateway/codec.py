"""Temporal's codec protocol, for its UI and CLI. See docs/privacy.md."""

import asyncio
import hmac
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import jwt
import structlog
from google.protobuf import json_format
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import request_response
from starlette.types import Receive, Scope, Send
from temporalio.api.common.v1 import Payloads

from activities.context import Context
from activities.settings.gateway import CodecEndpointSettings, JwtSettings
from onceward.errors import MissingKey, Undecryptable
from workers.gateway.refusals import Refused, limited_body

_ID_TOKEN = "authorization-extras"
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_CLOCK_SKEW_SECONDS = 30
log = structlog.get_logger()


class CodecEndpoint:
    """An ASGI app. It reads the settings at each request, so a change needs no restart."""

    def __init__(self, context: Context) -> None:
        self._context = context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        settings = self._context.config.settings.gateway.codec
        if settings is None or scope["path_params"]["action"] not in ("decode", "encode"):
            await PlainTextResponse("Not Found", 404)(scope, receive, send)
            return

        async def answer(request: Request) -> Response:
            return await self._answer(request, settings)

        await CORSMiddleware(
            request_response(answer),
            allow_origins=settings.origins,
            allow_methods=["POST"],
            allow_headers=["authorization", _ID_TOKEN, "x-namespace"],
            allow_credentials=True,  # for a proxy in front that signs users in with a cookie
        )(scope, receive, send)

    async def _answer(self, request: Request, settings: CodecEndpointSettings) -> Response:
        try:
            reader = await _reader(request, settings)
        except jwt.PyJWKClientConnectionError:
            log.error("cannot fetch gateway.codec.jwt.jwks_url")
            return PlainTextResponse("the issuer's keys cannot be fetched", 503)
        if reader is None:
            return PlainTextResponse("a valid token is needed", 401, {"www-authenticate": "Bearer"})
        try:
            body = await limited_body(request, settings.max_body_bytes)
        except Refused as refusal:
            return refusal.response()
        try:
            payloads = json_format.Parse(body, Payloads(), ignore_unknown_fields=True)
        except json_format.ParseError, ValueError:
            return PlainTextResponse('the body must be {"payloads": [...]}', 400)
        # The UI and the CLI call /encode before they send a signal. A workflow cannot read an
        # encrypted signal, so /encode returns the payloads unchanged.
        if request.path_params["action"] == "decode" and (count := self._decrypt(payloads)):
            log.info("decoded payloads", reader=reader, count=count)
        answer = json_format.MessageToDict(payloads) or {"payloads": []}
        return JSONResponse(answer, headers={"cache-control": "no-store"})

    def _decrypt(self, payloads: Payloads) -> int:
        """Decrypts in place the payloads that our keys can open, and returns how many."""
        codec, count = self._context.config.codec, 0
        for payload in payloads.payloads:
            with suppress(MissingKey, Undecryptable):
                if (decrypted := codec.open(payload)) is not payload:
                    payload.CopyFrom(decrypted)
                    count += 1
        return count


async def _reader(request: Request, settings: CodecEndpointSettings) -> str | None:
    """The caller's name for the log, or None if the request has no valid token."""
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    bearer = bearer.strip() if scheme.lower() == "bearer" else ""
    if settings.token and hmac.compare_digest(
        bearer.encode(), settings.token.get_secret_value().encode()
    ):
        return "the static token"
    cause = "no valid token"
    # Some issuers' access tokens are opaque, so the ID token that the UI adds counts too.
    for token in (bearer, request.headers.get(_ID_TOKEN)):
        if token and settings.jwt:
            try:
                return await asyncio.to_thread(_subject, token, settings.jwt)
            except jwt.PyJWKClientConnectionError:
                raise
            except (jwt.PyJWTError, ValueError) as error:
                cause = type(error).__name__
    log.warning("refused a codec request", cause=cause)
    return None


class _NotAllowed(jwt.InvalidTokenError):
    pass


def _subject(token: str, settings: JwtSettings) -> str:
    claims = jwt.decode(
        token,
        _issuer_keys(settings.jwks_url).get_signing_key_from_jwt(token),
        _ALGORITHMS,
        {"require": ["exp", "sub"]},
        issuer=settings.issuer,
        audience=settings.audience,
        leeway=_CLOCK_SKEW_SECONDS,
    )
    if not all(_matches(claims.get(name), patterns) for name, patterns in settings.allow.items()):
        raise _NotAllowed
    return str(claims["sub"])


def _matches(claim: Any, patterns: list[str]) -> bool:
    values = claim if isinstance(claim, list) else [] if claim is None else [claim]
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
    return any(fnmatchcase(text, pattern) for text in texts for pattern in patterns)


@lru_cache(maxsize=1)
def _issuer_keys(url: str) -> jwt.PyJWKClient:
    return jwt.PyJWKClient(url, timeout=5)
