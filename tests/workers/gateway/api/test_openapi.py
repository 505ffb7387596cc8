import sys
from pathlib import Path

import jsonschema

from tests.support.ways_in import KEYS, draft, path_of
from tests.support.world import run

SETTINGS = """
# No schema can say which senders and addresses the settings allow.
checks.positive_data_acceptance.enabled = false

# A batch answers 200, and refuses each bad notification in its own result.
[[operations]]
include-operation-id = "sendBatch"
checks.negative_data_rejection.enabled = false
"""


async def test_schemathesis_finds_no_server_error_and_no_departure(api, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    ran = await run(
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{api.gateway_url}/v1/openapi.json",
        f"--header=Authorization: Bearer {KEYS['shop']}",
        "--phases=fuzzing",
        "--max-examples=10",
        "--seed=1",
        "--generation-database=none",
        "--suppress-health-check=all",
        "--request-timeout=90",
        cwd=tmp_path,
        env={"NO_PROXY": "*"},
    )
    assert ran.code == 0, ran.out + ran.err
    assert "Tested: 7" in ran.out


async def test_the_answers_to_good_calls_match_the_document(api):
    """Generated calls seldom get past the checks."""
    document = (await api.shop.get("/openapi.json", headers={"Authorization": ""})).json()

    def check(response, path, status):
        assert response.status_code == status
        described = document["paths"][f"/v1{path}"][response.request.method.lower()]
        schema = described["responses"][str(status)]["content"][response.headers["content-type"]]
        jsonschema.validate(response.json(), schema["schema"] | document)
        return response.json()

    one, parked = draft(api), draft(api, require_approval=True)
    sent = check(await api.shop.post("/notifications?wait=60", json=one), "/notifications", 202)
    batch = {"notifications": [one, parked, one | {"to": "other@example.com"}, {}]}
    check(await api.shop.post("/notifications/batch", json=batch), "/notifications/batch", 200)
    by_id = "/notifications/{workflow_id}"
    assert check(await api.shop.get(path_of(sent["workflow_id"])), by_id, 200)["attempts"]
    for request, status in ((one, 409), (parked, 200)):
        path = path_of(f"shop:email:{request['key']}")
        check(await api.shop.post(f"{path}/abandon"), f"{by_id}/abandon", status)
    for path in ("/opt-outs", "/opt-outs/check", "/opt-outs/lift"):
        check(await api.shop.post(path, json={"address": "+12025550123"}), path, 200)
