"""One call of the API: who makes it, and what it carries."""

import asyncio
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from onceward.errors import InvalidRequest
from onceward.fields import problems
from onceward.request import MAX_REQUEST_BYTES
from workers.gateway.api.problems import Refusal
from workers.gateway.intake.errors import TooLarge
from workers.gateway.intake.room import BODY_SECONDS, MAX_BODY_BYTES, SMALL_BYTES, Place

MAX_VALUES = MAX_REQUEST_BYTES // 2
"""As many as one request could hold. Parsed, each takes up to a hundred bytes."""


@dataclass(frozen=True)
class Call:
    source: str
    http: Request
    place: Place

    @property
    def signature(self) -> str:
        """Names the source in a decision or an opt-out. No provider's name has a colon."""
        return f"source:{self.source}"

    async def json(self, limit: int = MAX_BODY_BYTES) -> Any:
        """An empty body counts as an empty object."""
        body = await self._body(limit)
        if len(body) > MAX_REQUEST_BYTES and sum(map(body.count, b",[{")) > MAX_VALUES:
            raise TooLarge("request", f"holds more than {MAX_VALUES:,} values")
        try:
            return from_json(body or b"{}", allow_inf_nan=False, cache_strings="keys")
        except ValueError as error:
            if "recursion limit" in str(error):
                raise InvalidRequest("request", "is nested too deeply") from None
            raise Refusal(400, f"the body is not JSON in UTF-8: {error}") from None

    async def read[M: BaseModel](self, model: type[M], limit: int = SMALL_BYTES) -> M:
        try:
            return model.model_validate(await self.json(limit))
        except ValidationError as error:
            field, problem = problems(error)[0]
            raise InvalidRequest(field or "request", problem) from None

    async def _body(self, limit: int) -> bytearray:
        body = bytearray()

        async def make_room(size: int) -> None:
            if size > limit:
                raise TooLarge("request", f"is over the limit of {limit:,} bytes")
            await self.place.grow_to(size, reading)

        try:
            async with asyncio.timeout(BODY_SECONDS) as reading:
                await make_room(int(self.http.headers.get("content-length", 0)))
                async for chunk in self.http.stream():
                    await make_room(len(body) + len(chunk))
                    body += chunk
        except TimeoutError, ClientDisconnect:
            raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} s") from None
        return body


def answer(body: BaseModel, status: int = 200, **headers: str) -> Response:
    headers["Cache-Control"] = "no-store"
    return Response(body.model_dump_json(), status, headers, "application/json")
