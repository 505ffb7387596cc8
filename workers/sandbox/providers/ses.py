"""The stand-in for Amazon SES, and for the SNS topic that carries its events."""

import base64
import hashlib
import hmac
import json
import re
import uuid
from datetime import UTC, datetime
from email import message_from_bytes, policy
from email.utils import parseaddr
from functools import cache
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from activities.providers.contract import Webhook
from activities.providers.shared import mail, sns
from workers.sandbox.faults import Fault, Rule
from workers.sandbox.imitation import Call, EmailImitation, Letter, Refusal, Reply
from workers.sandbox.providers.smtp import text_of
from workers.sandbox.providers.templates import KeptTemplates

REGION = "eu-west-1"
TOPIC_ARN = f"arn:aws:sns:{REGION}:123456789012:sandbox-events"
CERTIFICATE_URL = f"{sns.endpoint('sns', REGION)}/SimpleNotificationService-sandbox.pem"
_ACCESS_KEY_ID = "sandbox-key-id"
_SECRET_ACCESS_KEY = "sandbox-secret"
_AUTHORIZATION = re.compile(
    rf"AWS4-HMAC-SHA256 Credential={_ACCESS_KEY_ID}/(\d+/{REGION}/ses/aws4_request),"
    r" ?SignedHeaders=([a-z0-9;-]+), ?Signature=(\w+)"
)
_ERRORS = {
    Fault.REFUSE: (400, "BadRequestException", "Illegal address: {to}"),
    Fault.BAD_KEY: (403, "UnrecognizedClientException", "The security token is invalid."),
    Fault.BAD_SENDER: (400, "MessageRejected", "Email address is not verified."),
    Fault.LOOKUP_FORBIDDEN: (403, "AccessDeniedException", "Not authorized."),
    Fault.RATE_LIMIT: (429, "TooManyRequestsException", "Maximum sending rate exceeded."),
    Fault.LOOKUP_LIMITED: (429, "TooManyRequestsException", "Too many requests."),
    Fault.ERROR: (500, "InternalFailure", "The request failed."),
    Fault.UNAVAILABLE: (503, "ServiceUnavailable", "The service is unavailable."),
}


class SesImitation(EmailImitation):
    kind = "ses"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.templates = KeptTemplates()
        self.account = {"SendingEnabled": True, "ProductionAccessEnabled": True}

    def settings(self) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "region": REGION,
            "access_key_id": _ACCESS_KEY_ID,
            "secret_access_key": _SECRET_ACCESS_KEY,
            "configuration_set": "sandbox",
            "topic_arn": TOPIC_ARN,
            "signing_certificate": certificate(_signing_key()),
        }

    def read(self, call: Call) -> Letter | None:
        if not self._is_signed(call):
            raise Refusal(self.fail(Rule(fault=Fault.BAD_KEY)))
        if (call.method, call.path) != ("POST", "/v2/email/outbound-emails"):
            return None
        try:
            body = json.loads(call.body)
            (subject, text), tags = self._wording(body["Content"]), _tags(body)
            return Letter(
                to=parseaddr(body["Destination"]["ToAddresses"][0])[1],
                from_=body["FromEmailAddress"],
                subject=subject,
                text=text,
                reference=tags.get(mail.REFERENCE_FIELD),
                attempt=mail.attempt_number(tags.get(mail.ATTEMPT_FIELD)),
                request=body,
            )
        except ValueError, LookupError, TypeError:
            raise Refusal(error(400, "BadRequestException", "Invalid input.")) from None

    def _wording(self, content: dict[str, Any]) -> tuple[str, str]:
        if simple := content.get("Simple"):
            body = simple["Body"].get("Text") or simple["Body"]["Html"]
            return simple["Subject"]["Data"], body["Data"]
        if raw := content.get("Raw"):
            parsed = message_from_bytes(base64.b64decode(raw["Data"]), policy=policy.default)
            return str(parsed["Subject"]), text_of(parsed)
        template = content["Template"]
        name = template.get("TemplateName") or template["TemplateArn"]
        if name in self.templates.missing:
            raise Refusal(error(404, "NotFoundException", f"Template {name} does not exist."))
        return self.templates.fill(name, json.loads(template["TemplateData"]))

    def accept(self, letter: Letter) -> Reply:
        return Reply.json(200, {"MessageId": letter.id}, {"x-amzn-requestid": str(uuid.uuid4())})

    def fail(self, rule: Rule) -> Reply:
        status, name, message = _ERRORS[rule.fault]
        headers = {"retry-after": rule.retry_after} if rule.retry_after else {}
        return error(status, name, message.format(to=rule.to), headers)

    def answer(self, call: Call) -> Reply:
        if call.path == "/v2/email/account":
            return Reply.json(200, self.account)
        letter = self.letter_by_id.get(call.path.removeprefix("/v2/email/insights/").rstrip("/"))
        if letter is None:
            return error(404, "NotFoundException", "Not found.")
        last: dict[str, Any] = {"Type": "DELIVERY"}
        if letter.bounces:
            last = {"Type": "BOUNCE", "Details": {"Bounce": {"BounceType": "PERMANENT"}}}
        events = [{"Timestamp": letter.at, **event} for event in ({"Type": "SEND"}, last)]
        everyone = [one for some in letter.request["Destination"].values() for one in some]
        insights = [{"Destination": address, "Events": events} for address in everyone]
        return Reply.json(200, {"MessageId": letter.id, "Insights": insights})

    def receipt(self, letter: Letter, webhook_url: str) -> Webhook:
        if not letter.bounces:
            return self.event(letter, "Delivery", delivery={"recipients": [letter.to]})
        refused = {"emailAddress": letter.to, "diagnosticCode": "smtp; 550 5.1.1 user unknown"}
        bounce = {"bounceType": "Permanent", "bouncedRecipients": [refused]}
        return self.event(letter, "Bounce", bounce=bounce)

    def event(self, letter: Letter, name: str, **members: Any) -> Webhook:
        sent = {
            "messageId": letter.id,
            "timestamp": datetime.fromtimestamp(letter.at, UTC).isoformat(),
            "destination": [letter.to],
            "tags": {tag: [value] for tag, value in _tags(letter.request).items()},
        }
        event = json.dumps({"eventType": name, "mail": sent, **members})
        return published(Message=event, MessageId=f"{name}-{letter.id}")

    def _is_signed(self, call: Call) -> bool:
        """Signature V4, worked out here so that the sandbox needs no AWS library."""
        if not (claim := _AUTHORIZATION.fullmatch(call.headers.get("authorization", ""))):
            return False
        scope, names, signature = claim.groups()
        headers = "".join(f"{name}:{call.headers.get(name)}\n" for name in names.split(";"))
        payload = hashlib.sha256(call.body).hexdigest()
        request = "\n".join([call.method, f"/{self.name}{call.path}", "", headers, names, payload])
        digest = hashlib.sha256(request.encode()).hexdigest()
        text = f"AWS4-HMAC-SHA256\n{call.headers.get('x-amz-date')}\n{scope}\n{digest}"
        chained = f"AWS4{_SECRET_ACCESS_KEY}".encode()
        for part in (*scope.split("/"), text):
            chained = hmac.digest(chained, part.encode(), "sha256")
        return chained.hex() == signature


def error(status: int, name: str, message: str, headers: dict[str, str] | None = None) -> Reply:
    return Reply.json(status, {"message": message}, {"x-amzn-errortype": name, **(headers or {})})


def published(**fields: Any) -> Webhook:
    """A signed SNS envelope: a notification from our topic, unless `fields` say otherwise."""
    envelope = {
        "Type": "Notification",
        "MessageId": str(uuid.uuid4()),
        "TopicArn": TOPIC_ARN,
        "Timestamp": datetime.now(UTC).isoformat(),
        "SignatureVersion": "2",
        "SigningCertURL": CERTIFICATE_URL,
        **fields,
    }
    algorithm = hashes.SHA1() if envelope["SignatureVersion"] == "1" else hashes.SHA256()
    signature = _signing_key().sign(sns.signed_text(envelope), padding.PKCS1v15(), algorithm)
    body = json.dumps(envelope | {"Signature": base64.b64encode(signature).decode()})
    return Webhook("", {"content-type": "text/plain; charset=UTF-8"}, body.encode())


def certificate(key: rsa.RSAPrivateKey) -> str:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sns.sandbox.example")])
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=datetime(2020, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(2120, 1, 1, tzinfo=UTC),
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


@cache
def _signing_key() -> rsa.RSAPrivateKey:
    """Made from two fixed primes, so that every sandbox has the same one. It is no secret."""
    p, q, e = (7 << 1021) + 309, (3 << 1022) + 1037, 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    public = rsa.RSAPublicNumbers(e, p * q)
    return rsa.RSAPrivateNumbers(
        p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public
    ).private_key()


def _tags(body: dict[str, Any]) -> dict[str, str]:
    return {tag["Name"]: tag["Value"] for tag in body.get("EmailTags", ())}
