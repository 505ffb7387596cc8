import pytest

from activities.settings.file import validate
from activities.settings.loaded import BadSettings
from tests.support.ways_in import KEYS, prepare_ways_in
from workers.gateway.server import run_gateway
from workers.gateway.smtp.certificate import Certificate


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"sources": {"shop": {"api_key": "too-short"}}}, "sources.shop.api_key: must be 16"),
        ({"sources": {"shop": {"api_key": [KEYS["shop"], ""]}}}, "sources.shop.api_key"),
        ({"gateway": {"smtp_listen": "0.0.0.0:2525"}}, "logins need TLS"),
        ({"gateway": {"smtp_private_key": "/key.pem"}}, "needs smtp_certificate"),
        ({"gateway": {"smtp_certificate": "chain.pem"}}, "full path"),
    ],
)
def test_unsafe_settings_are_refused(tables, words):
    with pytest.raises(BadSettings, match=words) as refused:
        validate(tables)
    assert "too-short" not in str(refused.value)


async def test_two_sources_cannot_share_a_key(world):
    await prepare_ways_in(world)
    world.tables["sources"]["crm"]["api_key"] = [KEYS["crm"], KEYS["shop"]]
    with pytest.raises(BadSettings, match="shop and crm have the same api_key"):
        async with world.stack.context() as context, run_gateway(context):
            pass


def test_a_certificate_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "empty.pem").touch()
    for name in ("empty.pem", "missing.pem"):
        with pytest.raises(BadSettings, match="smtp_certificate"):
            Certificate(tmp_path / name, None)
