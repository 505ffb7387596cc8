"""Templates that are kept at the provider, and providers' tags."""

import json
from dataclasses import replace

import pytest
from botocore.model import ServiceModel
from botocore.validate import validate_parameters
from pydantic import ValidationError

from activities.admission.prepare import prepare, prepare_admitted
from activities.lookups.controls import account_of
from activities.privacy.masking import scrub
from activities.providers.contract import LookupFailed, Scope
from onceward import InvalidRequest
from onceward.record import EventKind, Outcome
from tests.support.benches import bench_for
from tests.support.emails import EVERYTHING, HOLDS_ALL, send_answered_by
from tests.support.preparing import config_of, request_of
from tests.support.specs import provider_file, request_schema, validate
from tests.support.world import eventually
from workers.conformance import WEBHOOK_URL
from workers.sandbox.faults import Fault
from workers.sandbox.imitation import Reply
from workers.sandbox.providers import ses

IDS = {
    "sendgrid": "d-" + "a" * 32,
    "postmark": "welcome-v2",
    "ses": "Welcome2",
    "mailgun": "welcome v2",
    "twilio": "HX" + "a" * 32,
}
VARIABLES = {"name": "Zoë <O’Neil>", "total": "12.50"}
WELCOME = {"provider_template": {"name": "welcome", "variables": VARIABLES}}
MAIL = {"subject": "Hello", "text": "Hello"}


def templated(bench, **content):
    """Gives the bench's adapter the template, and returns a message that uses it."""
    kind = bench.imitation.kind
    bench.adapter = bench.adapter_with(templates={"welcome": IDS[kind]})
    no_wording = {"text": None} if kind == "twilio" else {"subject": None, "text": None}
    return bench.message(**no_wording | WELCOME | content)


def prepared(kinds, content, templates_at=None, **tables):
    is_sms = "twilio" in kinds
    sender = {"providers": kinds, "from": "+12025550100" if is_sms else "a@shop.example"}
    fields = {"channel": "sms", "to": "+12025550123"} if is_sms else {"channel": "email"}
    if templates_at is None:
        templates_at = {kind: {"welcome": IDS[kind]} for kind in kinds if kind in IDS}
    senders = {"shop": sender | {"channel": fields["channel"]}}
    config = config_of({kind: kind for kind in kinds}, senders, templates_at, **tables)
    return prepare(request_of(content, **fields), config)


@pytest.mark.parametrize("kind", IDS)
async def test_the_provider_gets_its_own_id_and_the_variables(kind):
    async with bench_for(kind) as bench:
        account = account_of(bench.adapter)
        message = templated(bench)
        bench.adapter.check(message)
        assert (await bench.adapter.send(message)).outcome is Outcome.ACCEPTED
        (letter,) = bench.sandbox.received
        assert (letter.subject or f"Template {IDS[kind]}", letter.text) == (
            bench.imitation.templates.fill(IDS[kind], VARIABLES)
        )
        assert letter.reference == message.reference
        assert account_of(bench.adapter) == account


async def test_postmark_takes_a_number_as_an_id_and_needs_a_model_even_if_empty():
    async with bench_for("postmark") as bench:
        message = templated(bench, provider_template={"name": "welcome"}, provider_tags="signup")
        await bench.adapter_with(templates={"welcome": 1234}).send(message)
        sent = bench.sandbox.received[0].request
    assert (sent["TemplateId"], sent["TemplateModel"], sent["Tag"]) == (1234, {}, "signup")


async def sent_with_everything(kind):
    others = EVERYTHING | {"html": None, "provider_tags": ["signup", "en-GB"]}
    async with bench_for(kind) as bench:
        message = templated(bench, **({} if kind == "twilio" else others))
        await bench.adapter.send(message)
        return bench.sandbox.received[0].request


async def test_sendgrids_body_fits_its_spec():
    spec, body = (
        provider_file("specs/sendgrid/tsg_mail_v3.json"),
        await sent_with_everything("sendgrid"),
    )
    validate(body, spec, schema := request_schema(spec, "/v3/mail/send"))
    assert body.keys() <= schema["properties"].keys() - {"subject", "content"}
    personal = schema["properties"]["personalizations"]["items"]["properties"]
    assert body["personalizations"][0].keys() <= personal.keys()
    assert body["categories"] == ["signup", "en-GB"]


async def test_ses_body_fits_its_service_model():
    model, body = (
        ServiceModel(provider_file("specs/ses/service-2.json")),
        await sent_with_everything("ses"),
    )
    validate_parameters(body, model.operation_model("SendEmail").input_shape)
    assert {"Headers", "Attachments"} <= body["Content"]["Template"].keys()
    assert {"Name": "signup", "Value": "true"} in body["EmailTags"]


async def test_mailguns_form_fits_its_spec():
    spec, form = provider_file("specs/mailgun/openapi.yaml"), await sent_with_everything("mailgun")
    schema = request_schema(spec, "/v3/{domain_name}/messages", media="multipart/form-data")
    # The spec lists the subject as required, and then says that a template's own will do.
    validate(form | {"subject": "", "attachment": ["x"], "inline": ["x"]}, spec, schema)
    documented = spec["components"]["schemas"][schema["$ref"].split("/")[-1]]["properties"]
    assert {name for name in form if name[:2] not in ("h:", "v:")} <= documented.keys()
    assert form["o:tag"] == ["signup", "en-GB"]


async def test_twilios_form_fits_its_spec():
    spec, form = (
        provider_file("specs/twilio/messages.openapi.json"),
        await sent_with_everything("twilio"),
    )
    path = "/2010-04-01/Accounts/{AccountSid}/Messages.json"
    schema = request_schema(spec, path, media="application/x-www-form-urlencoded")
    assert form.keys() <= schema["properties"].keys() - {"Body"}
    validate({name: form[name] for name in ("To", "ContentSid", "ContentVariables")}, spec, schema)


async def test_resends_tags_fit_its_spec_and_leave_ours_readable():
    spec = provider_file("specs/resend/resend.json")
    async with bench_for("resend") as bench:
        await bench.adapter.send(message := bench.message(provider_tags=["signup"]))
        body = bench.sandbox.received[0].request
        assert [found.reference for found in await bench.search(message)] == [message.reference]
    validate(body, spec, request_schema(spec, "/emails"))
    assert {"name": "signup", "value": "true"} in body["tags"]


@pytest.mark.parametrize("kind", IDS)
async def test_a_template_that_the_provider_lacks_is_this_messages_fault(kind):
    async with bench_for(kind) as bench:
        bench.imitation.templates.missing.add(IDS[kind])
        message = templated(bench)
        answer = await bench.adapter.send(message)
        if kind == "sendgrid":
            receipt = bench.imitation.receipt(bench.sandbox.received[0], WEBHOOK_URL)
            (report,) = bench.events_in(receipt)
            assert (report.kind, report.suppress) == (EventKind.UNDELIVERED, None)
        else:
            assert (answer.outcome, answer.recognised) == (Outcome.REJECTED, True)


async def test_what_else_may_be_missing_is_not_blamed_on_the_message():
    async with bench_for("ses") as bench:
        content = dict(templated(bench).content)
        reply = ses.error(404, "NotFoundException", "Configuration set <templates> does not exist.")
        answer = await send_answered_by(bench, reply, **content)
        assert (answer.outcome, answer.scope) == HOLDS_ALL
    async with bench_for("twilio") as bench:
        content = dict(templated(bench).content)
        answer = await send_answered_by(bench, Reply.json(404, {"code": 20404}), **content)
        assert (answer.outcome, answer.scope) == (Outcome.ACCOUNT_FAULT, Scope.SENDER)


@pytest.mark.parametrize("kind", ["sendgrid", "postmark", "mailgun"])
async def test_a_lookup_finds_a_mail_whose_subject_we_do_not_know(kind):
    async with bench_for(kind) as bench:
        message = templated(bench)
        await bench.adapter.send(message)
        assert [found.reference for found in await bench.search(message)] == [message.reference]
        assert await bench.search(replace(message, reference="0" * 32)) == []


async def test_a_mailgun_event_without_our_variables_may_be_the_templates():
    async with bench_for("mailgun") as bench:
        message = templated(bench)
        await bench.adapter.send(message)
        del bench.sandbox.received[0].request["v:onceward_reference"]
        with pytest.raises(LookupFailed):
            await bench.search(message)


def test_only_the_providers_that_have_the_template_are_tried():
    kinds = ["smtp", "postmark", "resend", "ses", "sendgrid"]
    kept = {kind: {"welcome": IDS[kind]} for kind in ("sendgrid", "postmark")}
    assert list(prepared(kinds, WELCOME, kept).from_by_provider) == ["postmark", "sendgrid"]
    assert list(prepared(kinds, MAIL, kept).from_by_provider) == kinds


def test_an_admitted_message_follows_its_template_to_another_provider():
    sender = {"shop": {"providers": ["a", "b"], "from": "a@shop.example"}}
    config = config_of({"a": "ses", "b": "postmark"}, sender, {"b": {"welcome": "hi"}})
    assert list(prepare_admitted(request_of(WELCOME), config, "shop", None).from_by_provider) == [
        "b"
    ]


def with_variables(**variables):
    return {"provider_template": {"name": "welcome", "variables": variables}}


@pytest.mark.parametrize(
    ("kinds", "content", "problem"),
    [
        (["smtp"], WELCOME, "no provider of this sender takes one"),
        (
            ["smtp", "ses"],
            {"provider_template": {"name": "bye"}},
            r'Add "bye" = "<its id>" to \[providers.ses.templates\]$',
        ),
        (["ses"], WELCOME | {"text": "Hi"}, "takes no text or html beside"),
        (["twilio"], WELCOME | {"text": "Hi"}, "takes no text beside"),
        *[
            ([kind], WELCOME | {"subject": "Hi"}, "content.subject: .* from the template")
            for kind in ("sendgrid", "postmark", "ses")
        ],
        (["ses"], with_variables(a="x" * 262_144), "variables: Amazon SES takes 262,144"),
        (["mailgun"], with_variables(a="x" * 16_000), "variables: Mailgun takes at most 16 KB"),
        *[
            (["twilio"], with_variables(a=value), "variables.a: Twilio takes only")
            for value in ("", None, True, ["x"])
        ],
        (["postmark"], MAIL | {"provider_tags": ["a", "b"]}, "Postmark takes only one"),
        (["mailgun"], MAIL | {"provider_tags": list("abcd")}, "Mailgun takes 3"),
        (["ses"], MAIL | {"provider_tags": ["a b"]}, "only letters"),
        (["resend"], MAIL | {"provider_tags": ["onceward_reference"]}, "reserved"),
        (["ses", "smtp"], MAIL | {"provider_tags": ["a"]}, "SMTP cannot carry it"),
    ],
)
def test_what_a_provider_would_refuse_or_drop_is_refused_first(kinds, content, problem):
    with pytest.raises(InvalidRequest, match=problem):
        prepared(kinds, content)


@pytest.mark.parametrize(("kind", "problem"), [("sendgrid", "d-"), ("twilio", "Content SID")])
def test_an_id_of_the_wrong_kind_is_an_error_in_the_settings(kind, problem):
    with pytest.raises(ValidationError, match=f"welcome must be .*{problem}"):
        prepared([kind], WELCOME, {kind: {"welcome": "13b8f94f"}})


def test_the_unsubscribe_link_is_a_variable_and_a_header_but_no_part_of_the_identity():
    tables = {
        "gateway": {"public_url": "https://n.example"},
        "purposes": {"receipt": {"topic": "news"}},
    }
    found = prepared(["sendgrid"], WELCOME, **tables)
    content = found.with_link_headers().request.content
    assert content.unsubscribe_url.startswith("https://n.example/u/")
    link = {"unsubscribe_url": content.unsubscribe_url}
    assert content.provider_template.variables == VARIABLES | link
    assert found.request.identity() == prepared(["sendgrid"], WELCOME).request.identity()
    own = with_variables(unsubscribe_url="https://shop.example/prefs")
    content = prepared(["sendgrid"], own, **tables).with_link_headers().request.content
    assert content.provider_template.model_dump() == own["provider_template"]


def test_variables_are_masked_in_a_providers_words():
    content = request_of(with_variables(user={"names": ["Tremblay"]}, pin=731)).content
    assert scrub("cannot render Tremblay or 731", content) == "cannot render *** or ***"


async def test_a_whatsapp_template_with_no_answer_is_never_wrongly_absent(world):
    await world.prepare({"texts": "twilio"}, settle=1, templates={"welcome": IDS["twilio"]})
    world.tables["senders"]["bank-texts"]["from"] = "whatsapp:+12025550100"
    await world.start()
    taken, lost = world.request(content=WELCOME), world.request(content=WELCOME)
    earlier = world.request(to=lost["to"], content=with_variables(name="Earlier"))
    await world.submit(earlier)
    await world.reaches(earlier, "accepted")
    world.sandbox.act_out(Fault.TAKE_THEN_DROP, to=taken["to"], times=1)
    world.sandbox.act_out(Fault.DROP, to=lost["to"], times=1)
    await world.submit_all([taken, lost])
    async with world.other_traffic():
        await world.reaches(lost, "accepted")  # the log held only what is another notification's

        async def settled_lookups():
            record = await world.reaches(taken, "review")
            return record.lookups

        lookups = await eventually(settled_lookups)
    assert {lookup.answer for lookup in lookups} == {"failed"}
    assert (len(world.calls(taken)), world.received(taken), world.received(lost)) == (1, 1, 2)
    sent = world.sandbox.received_by(taken["to"])[0].request
    assert (sent["To"], json.loads(sent["ContentVariables"])) == (
        f"whatsapp:{taken['to']}",
        VARIABLES,
    )


async def test_a_template_fails_over_only_where_it_is_kept_and_holds_no_other_mail(world):
    await world.prepare({"first": "postmark", "plain": "resend", "last": "ses"})
    world.tables["senders"]["bank-first"]["providers"] = ["first", "plain", "last"]
    world.tables["providers"]["first"]["templates"] = {"welcome": "hi", "gone": "deleted"}
    world.tables["providers"]["last"]["templates"] = {"welcome": "Welcome2"}
    await world.start()
    world.sandbox.imitations["first"].templates.missing.add("deleted")
    gone = [world.request(content={"provider_template": {"name": "gone"}}) for _ in range(6)]
    await world.submit_all(gone)
    for request in gone:
        await world.reaches(request, "rejected")
    await world.submit(plain := world.request())
    assert [one.provider for one in (await world.reaches(plain, "accepted")).attempts] == ["first"]
    world.sandbox.act_out(Fault.BAD_KEY, provider="first")
    await world.submit(welcome := world.request(content=WELCOME))
    await world.reaches(welcome, "accepted")
    assert {call.provider for call in world.calls(welcome)} == {"first", "last"}
    assert world.received(welcome) == 1


async def test_free_text_does_not_claim_the_row_of_a_template_that_reads_the_same(world):
    await world.prepare({"texts": "twilio"}, settle=1, templates={"welcome": IDS["twilio"]})
    await world.start()
    _, text = world.sandbox.imitations["texts"].templates.fill(IDS["twilio"], VARIABLES)
    taken = world.request(content=WELCOME)
    lost = world.request(to=taken["to"], content={"text": text})
    async with world.other_traffic():
        for request, fault in ((taken, Fault.TAKE_THEN_DROP), (lost, Fault.DROP)):
            world.sandbox.act_out(fault, to=taken["to"], times=1)
            await world.submit(request)
            record = await world.reaches(request, "review", "accepted")
            assert record.state == "review"
    assert len(world.sandbox.received_by(taken["to"])) == 1
