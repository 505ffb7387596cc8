import sys

import httpx

from tests.support.world import ROOT
from workers.local.servers import HOST, Server, free_port


async def test_the_texted_code_logs_in_once_and_a_bad_number_is_refused(world):
    await world.start()
    port, log = free_port(), world.stack.folder / "uvicorn.log"
    command = [sys.executable, "-m", "uvicorn", f"--app-dir={ROOT / 'examples'}", f"--port={port}"]

    async def is_ready():
        return "Uvicorn running" in log.read_text()

    async with (
        Server([*command, "fastapi_login:app"], log, is_ready, world.caller_env),
        httpx.AsyncClient(base_url=f"http://{HOST}:{port}", timeout=60, trust_env=False) as http,
    ):
        refused = await http.post("/logins", json={"phone": "12"})
        assert (refused.status_code, refused.json()["detail"][:3]) == (422, "to:")
        login = (await http.post("/logins", json={"phone": "+12025550123"})).json()["id"]
        (letter,) = world.sandbox.received
        tries = [await http.post(f"/logins/{login}", json={"code": letter.text[-6:]}) for _ in "12"]
    assert [one.status_code for one in tries] == [200, 401]
