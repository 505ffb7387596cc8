import pytest

from activities.admission.prepare import prepare, prepare_admitted
from activities.providers.contract import Report
from activities.sending.options import options_for
from onceward import InvalidRequest
from tests.support.benches import bench_for
from tests.support.claims import spec
from tests.support.preparing import config_of, message_through, request_of
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Refusal

MAIL = {"subject": "Hello", "text": "Hello"}
SENDERS = {
    "shop": {"from": "Shop <hello@shop.example>", "allow_from": ["*@shop.example"]},
    "billing": {"from": "billing@shop.example", "allow_from": ["*@bücher.example", "ap@*.example"]},
    "staff": {"from": "it@staff.example", "allow_from": ["staff.example"], "sources": "intranet"},
}


def config(senders=SENDERS, **tables):
    senders = {name: table | {"providers": "mail"} for name, table in senders.items()}
    return config_of({"mail": "sendgrid"}, senders, **tables)


def prepared(from_address, **fields):
    return prepare(request_of(MAIL | {"from_address": from_address}, **fields), config())


@pytest.mark.parametrize(
    ("named", "fields", "sender", "sent_as"),
    [
        ("Zoë at Shop <HELLO@Shop.Example>", {}, "shop", "Zoë at Shop <HELLO@shop.example>"),
        ("orders@shop.example", {}, "shop", "orders@shop.example"),
        ("billing@shop.example", {}, "billing", "billing@shop.example"),
        ("billing@shop.example", {"sender": "shop"}, "shop", "billing@shop.example"),
        ("a@Bücher.example", {}, "billing", "a@xn--bcher-kva.example"),
        ("hr@staff.example", {"source": "intranet"}, "staff", "hr@staff.example"),
    ],
)
def test_the_from_picks_the_sender_that_allows_it(named, fields, sender, sent_as):
    found = prepared(named, **fields)
    assert (found.sender, found.from_by_provider) == (sender, {"mail": sent_as})


@pytest.mark.parametrize(
    ("named", "fields", "problem"),
    [
        ("ceo@bank.example", {}, r'"\*@bank.example", to allow_from in \[senders.shop\] or'),
        ("ceo@shop.example.net", {}, "is not allowed"),
        ("ceo@myshop.example", {}, "is not allowed"),
        ('"hello@shop.example" <ceo@bank.example>', {}, "is not allowed"),
        ("ceo@staff.example", {}, "is not allowed"),
        ("ceo@shop.example", {"sender": "billing"}, r"in \[senders.billing\]$"),
        ("ceo@shop.example", {"sender": "staff"}, "staff does not allow this source"),
        ("ap@shop.example", {}, "sender: is required, to choose from shop, billing"),
        ("ceo@shop.example, b@shop.example", {}, "from_address: is not one email address"),
    ],
)
def test_any_other_from_is_refused_with_what_to_add(named, fields, problem):
    with pytest.raises(InvalidRequest, match=problem) as refusal:
        prepared(named, **fields)
    assert "ceo" not in str(refusal.value)


def test_a_from_beside_a_template_is_checked_too(tmp_path):
    (tmp_path / "hi").mkdir()
    for name in ("subject.txt", "email.txt"):
        (tmp_path / "hi" / name).write_text("Hi")
    loaded = config(templates={"folder": tmp_path})
    found = prepare(request_of({"template": "hi", "from_address": "a@shop.example"}), loaded)
    assert found.from_by_provider == {"mail": "a@shop.example"}
    with pytest.raises(InvalidRequest, match="is not allowed"):
        prepare(request_of({"template": "hi", "from_address": "a@bank.example"}), loaded)


def test_an_admitted_mail_keeps_its_from_when_the_settings_change():
    request = prepared("orders@shop.example").request
    later = config({"shop": {"from": "hello@shop.example"}})
    assert prepare_admitted(request, later, "shop", None).from_by_provider == {
        "mail": "orders@shop.example"
    }


@pytest.mark.parametrize("kind", ["sendgrid", "postmark", "ses", "mailgun", "resend", "smtp"])
async def test_every_email_provider_sends_with_it_and_finds_it_again(kind):
    async with bench_for(kind) as bench:
        content = MAIL | {"from_address": "Orders <orders@shop.example>"}
        message = message_through(bench, content, allow_from=["*@shop.example"])
        await bench.adapter.send(message)
        (letter,) = bench.sandbox.received
        assert "orders@shop.example" in letter.from_
        if bench.adapter.capabilities.lookup:
            (found,) = await bench.search(message)
            assert isinstance(found, Report)
            assert found.reference == message.reference


async def test_a_from_that_the_provider_refuses_holds_only_its_own_mail(world):
    await world.prepare({"mail": "sendgrid"})
    world.tables["senders"]["bank-mail"]["allow_from"] = ["*@bank.example"]
    await world.start()
    imitation = world.sandbox.imitations["mail"]
    read, unverified = imitation.read, {"new@bank.example"}

    def read_if_verified(call):
        if (letter := read(call)) and letter.from_ in unverified:
            raise Refusal(imitation.fail(Rule(fault=Fault.BAD_SENDER)))
        return letter

    imitation.read = read_if_verified
    refused = [world.request(content=MAIL | {"from_address": "new@bank.example"}) for _ in range(6)]
    for request in refused:
        await world.submit(request)
    for request in refused:
        await world.reaches(request, "held")
    for content in (MAIL, MAIL | {"from_address": "old@bank.example"}):
        await world.submit(request := world.request(content=content))
        await world.reaches(request, "accepted")
    gates = [key async for key in world.redis.scan_iter("*:gate:*")]
    (still_open,) = [gate for gate in gates if await world.redis.hget(gate, "open")]
    assert "sender:mail:bank-mail/bank.example/" in still_open
    assert "new" not in still_open
    unverified.clear()
    await world.reaches(refused[0], "accepted")


def test_addresses_that_differ_only_after_a_plus_share_their_breakers():
    def breakers(address):
        (option,) = options_for(prepared(address), spec(), config())
        return option.breakers

    assert breakers("hello+1@shop.example") == breakers("Ticket <hello+2@shop.example>")
    assert breakers("hello+1@shop.example") != breakers("hello@shop.example")
    assert breakers("hello+1@shop.example") != breakers("help+1@shop.example")
