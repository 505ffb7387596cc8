"""Log in with a texted code: `uvicorn --app-dir examples fastapi_login:app`.

curl localhost:8000/logins --json '{"phone": "+12025550123"}'
curl localhost:8000/logins/ID --json '{"code": "123456"}'
"""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated
from uuid import UUID, uuid4

from fastapi import Body, FastAPI, HTTPException

from onceward import Client, InvalidRequest, NoAnswer, Unavailable
from onceward.record import CERTAINLY_UNSENT

Field = Annotated[str, Body(embed=True)]
codes: dict[UUID, str] = {}  # a real service stores these with an expiry, and limits requests


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.onceward = await Client.connect(source="login")  # works while Temporal is down
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/logins")
async def send_code(phone: Field) -> dict[str, UUID]:
    login, code = uuid4(), f"{secrets.randbelow(10**6):06}"
    request = {
        "key": login,
        "purpose": "login-code",
        "priority": "critical",  # its own queue, and it expires in five minutes
        "supersedes": "login-code",  # cancels an older code that is still unsent
        "channel": "sms",
        "to": phone,
        "content": {"text": f"Your Example Bank code is {code}"},
    }
    try:
        answer = await app.state.onceward.send(request, timeout=10)
    except InvalidRequest as error:
        raise HTTPException(422, str(error)) from None
    except Unavailable, NoAnswer:
        raise HTTPException(503, "Please try again") from None
    if answer.state in CERTAINLY_UNSENT:
        raise HTTPException(422, "We cannot text this number")
    codes[login] = code
    return {"id": login}


@app.post("/logins/{login}")
async def check_code(login: UUID, code: Field) -> dict[str, bool]:
    expected = codes.pop(login, None)  # one guess for each code
    if expected is None or not secrets.compare_digest(code.encode(), expected.encode()):
        raise HTTPException(401, "Wrong code")
    return {"logged_in": True}
