import json

import pytest
import tomli_w

from activities.admission.prepare import check_whole
from activities.database.data_key import DataKey
from activities.providers.shared.mail import extra_headers
from activities.settings.file import validate
from activities.settings.loaded import BadSettings, LoadedSettings
from activities.unsubscribe.tokens import Subscription, read_token
from onceward import Channel, InvalidRequest, Request
from onceward.codec import new_key
from tests.support.unsubscribing import PURPOSES
from tests.support.world import onceward
from workers.local.sandbox_settings import sandbox_tables
from workers.sandbox.server import Sandbox, imitation_of

KEY = DataKey(new_key())
GATEWAY = "https://hooks.bank.example"
OWN = "https://bank.example/leave"
PLAIN = {"subject": "News", "text": "Hello"}
KINDS = {"mail": "ses", "texts": "twilio", "push": "fcm", "chat": "slack", "hooks": "webhook"}


@pytest.fixture
async def sandbox():
    async with Sandbox(*(imitation_of(kind, name) for name, kind in KINDS.items())) as sandbox:
        yield sandbox


@pytest.fixture
def tables(sandbox, tmp_path):
    (tmp_path / "news").mkdir()
    (tmp_path / "news/subject.txt").write_text("News")
    for name in ("email", "sms", "push", "chat"):
        (tmp_path / f"news/{name}.txt").write_text("{{ unsubscribe_url }}")
    return sandbox_tables(sandbox) | {
        "gateway": {"public_url": GATEWAY},
        "purposes": PURPOSES,
        "templates": {"folder": str(tmp_path)},
    }


def prepared(tables, content, **fields):
    request = {"source": "shop", "key": "k", "purpose": "newsletter", "channel": "email"}
    request |= {"to": "Zoë <Zoe@Example.com>", "content": content} | fields
    return check_whole(Request.read(request), LoadedSettings(validate(tables)), KEY)


def as_sent(tables, content, **fields):
    return prepared(tables, content, **fields).with_link_headers().request.content


def opened(url):
    return read_token(KEY, url.strip("<>").removeprefix(f"{GATEWAY}/u/"))


@pytest.mark.parametrize("provider", ["mail", "texts", "push", "chat"])
def test_a_template_gets_the_link_on_every_channel(tables, sandbox, provider):
    channel = Channel(tables["senders"][f"bank-{provider}"]["channel"])
    to = sandbox.imitations[provider].recipient(1)
    text = as_sent(tables, {"template": "news"}, channel=channel, to=to).text
    assert opened(text) == Subscription(channel, to, "marketing")


def test_a_link_is_for_the_address_in_its_one_spelling(tables):
    headers = extra_headers(as_sent(tables, PLAIN))
    assert opened(headers["List-Unsubscribe"]).address == "zoe@example.com"
    text = as_sent(tables, {"template": "news"}, channel="sms", to="tel:+1 (202) 555-0123").text
    assert opened(text).address == "+12025550123"
    assert len(text) < 100


def test_a_purpose_without_a_topic_gets_no_link(tables):
    assert extra_headers(as_sent(tables, PLAIN, purpose="other")) == {}
    with pytest.raises(InvalidRequest, match="'unsubscribe_url' is undefined"):
        as_sent(tables, {"template": "news"}, purpose="other")


def test_a_webhook_with_a_topic_is_left_as_it_is(tables, sandbox):
    to = sandbox.imitations["hooks"].recipient(1)
    assert prepared(tables, {"type": "news"}, channel="webhook", to=to).link is None


def test_the_callers_own_url_or_header_wins(tables):
    content = as_sent(tables, {"template": "news", "unsubscribe_url": OWN})
    assert (content.text, extra_headers(content)["List-Unsubscribe"]) == (OWN, f"<{OWN}>")
    own = {"list-unsubscribe": "<mailto:leave@bank.example>"}
    assert extra_headers(as_sent(tables, PLAIN | {"headers": own})) == own


def test_a_post_header_with_no_url_of_its_own_is_not_sent_twice(tables):
    lone = {"list-unsubscribe-post": "List-Unsubscribe=One-Click"}
    headers = extra_headers(as_sent(tables, PLAIN | {"headers": lone}))
    assert list(headers) == ["List-Unsubscribe", "List-Unsubscribe-Post"]


def test_the_callers_own_variable_wins_in_the_text_but_not_in_the_header(tables):
    content = as_sent(tables, {"template": "news", "variables": {"unsubscribe_url": OWN}})
    assert content.text == OWN
    assert opened(extra_headers(content)["List-Unsubscribe"])
    content = as_sent(tables, {"template": "news", "variables": {"unsubscribe_url": None}})
    assert opened(content.text)


@pytest.mark.parametrize("field", ["cc", "bcc"])
def test_a_mail_with_copies_has_a_link_that_is_not_one_click(tables, field):
    content = as_sent(tables, {"template": "news", field: "jo@example.com"})
    assert extra_headers(content) == {"List-Unsubscribe": f"<{content.text}>"}
    assert opened(content.text).has_copies


def test_the_longest_link_fits_a_header_line(tables):
    tables["gateway"]["public_url"] = f"{GATEWAY}/".ljust(300, "p")
    tables["purposes"] = {"newsletter": {"topic": "t" * 64}}
    to = f"{'a' * 64}@{'b' * 63}.{'c' * 63}.{'d' * 57}.com"
    url = extra_headers(as_sent(tables, PLAIN, to=to))["List-Unsubscribe"]
    assert len(to) == 254
    assert len(f"List-Unsubscribe: {url}") < 900


@pytest.mark.parametrize(
    ("gateway", "problem"),
    [
        ({"public_url": "http://hooks.bank.example"}, "must start with https://"),
        ({"public_url": f"{GATEWAY}/?a=b"}, "must be a host and a path"),
        ({"public_url": "https://bänk.example"}, "must be a host and a path"),
    ],
)
def test_a_topic_needs_a_public_url_that_can_start_a_link(gateway, problem):
    LoadedSettings(validate({"purposes": {"newsletter": {"topic": "marketing"}}}))
    LoadedSettings(validate({"gateway": gateway, "purposes": {"receipt": {"essential": True}}}))
    with pytest.raises(BadSettings, match=f"gateway.public_url: {problem}.*purposes.newsletter"):
        LoadedSettings(validate({"gateway": gateway, "purposes": PURPOSES}))


@pytest.mark.parametrize("has_senders", [True, False])
async def test_a_dry_run_shows_a_blank_link_and_needs_no_database(tables, tmp_path, has_senders):
    real = as_sent(tables, {"template": "news"}).text
    tables["database"] = {"url": "sqlite:///never.db"}
    settings = tables if has_senders else {"templates": tables["templates"]}
    (tmp_path / "onceward.toml").write_text(tomli_w.dumps(settings))
    request = {"source": "shop", "key": "k", "purpose": "newsletter", "channel": "email"}
    request |= {"to": "zoe@example.com", "content": {"template": "news"}}
    ran = await onceward("send", json.dumps(request), "--dry-run", "--json", cwd=tmp_path)
    content = ran.json["content"]
    assert set(content["text"].partition("/u/")[2]) == {"0"}
    assert not (tmp_path / "never.db").exists()
    if has_senders:
        assert (content["unsubscribe_url"], len(content["text"])) == (content["text"], len(real))
