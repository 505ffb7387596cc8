"""Messages that Amazon SNS posts from one topic: whether they are genuine, and the subscription."""

import base64
import json
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from activities.providers.contract import LookupFailed
from activities.providers.http import Response

REGION = r"[a-z]{2}(?:-[a-z]+)+-[0-9]{1,2}"
TOPIC_ARN = rf"arn:aws(?:-cn|-us-gov)?:sns:{REGION}:[0-9]{{12}}:[A-Za-z0-9_-]{{1,256}}"

_MAX_CERTIFICATES = 16
_HASHES = {"1": hashes.SHA1, "2": hashes.SHA256}
_CONFIRMATION = ("Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
_SIGNED_FIELDS = {
    "Notification": ("Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type"),
    "SubscriptionConfirmation": _CONFIRMATION,
    "UnsubscribeConfirmation": _CONFIRMATION,
}

Fetch = Callable[[str], Awaitable[Response]]
"""GET a URL without following redirects, or raise `LookupFailed`."""


def endpoint(service: str, region: str) -> str:
    return f"https://{service}.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")


def _origin(topic_arn: str) -> str:
    # The topic's own region and no pattern: sns.s3.amazonaws.com would be an S3 bucket.
    return endpoint("sns", topic_arn.split(":")[3])


def is_certificate_url(url: str, topic_arn: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(_origin(topic_arn))}/[A-Za-z0-9-]{{1,100}}\.pem", url))


def is_subscribe_url(url: str, topic_arn: str) -> bool:
    address, _, query = url.partition("?")
    asks = parse_qs(query)
    return (
        address == f"{_origin(topic_arn)}/"
        and asks.get("Action") == ["ConfirmSubscription"]
        and asks.get("TopicArn") == [topic_arn]
    )


def public_key(certificate: bytes) -> rsa.RSAPublicKey:
    with suppress(ValueError):
        key = x509.load_pem_x509_certificate(certificate).public_key()
        if isinstance(key, rsa.RSAPublicKey):
            return key
    raise ValueError("is not an RSA certificate in PEM")


def signed_text(envelope: Mapping[str, Any]) -> bytes:
    return "".join(
        f"{name}\n{envelope[name]}\n"
        for name in _SIGNED_FIELDS[envelope["Type"]]
        if name != "Subject" or envelope.get(name) is not None
    ).encode()


class Topic:
    def __init__(self, arn: str, fetch: Fetch, pinned: Sequence[bytes] = ()) -> None:
        """With `pinned` certificates, no other is trusted or fetched."""
        self._arn, self._fetch = arn, fetch
        self._pinned = [public_key(certificate) for certificate in pinned]
        self._fetched: dict[str, rsa.RSAPublicKey] = {}

    async def signed(self, body: bytes) -> bool:
        """Raises `LookupFailed` if the certificate cannot be had now, so that SNS tries again."""
        try:
            envelope = json.loads(body)
            # Any AWS customer can have Amazon sign a message, so the topic must be ours.
            if envelope["TopicArn"] != self._arn:
                return False
            text, signature = signed_text(envelope), base64.b64decode(envelope["Signature"])
            algorithm = _HASHES[envelope["SignatureVersion"]]()
            keys = self._pinned or await self._keys_at(envelope["SigningCertURL"])
        except ValueError, LookupError, TypeError, RecursionError:
            return False
        for key in keys:
            with suppress(InvalidSignature):
                key.verify(signature, text, padding.PKCS1v15(), algorithm)
                return True
        return False

    async def confirm(self, subscribe_url: str) -> None:
        """Start the flow of events, or raise `LookupFailed`."""
        if not is_subscribe_url(subscribe_url, self._arn):
            raise LookupFailed("the subscription URL is not Amazon's for this topic")
        if not (response := await self._fetch(subscribe_url)).ok:
            raise LookupFailed(f"SNS did not confirm the subscription: HTTP {response.status}")

    async def _keys_at(self, url: str) -> list[rsa.RSAPublicKey]:
        if key := self._fetched.get(url):
            return [key]
        if not is_certificate_url(url, self._arn):
            return []
        response = await self._fetch(url)
        if response.status == 404:
            return []
        try:
            self._fetched[url] = key = public_key(response.body if response.ok else b"")
        except ValueError:
            raise LookupFailed(f"SNS gave no certificate: HTTP {response.status}") from None
        if len(self._fetched) > _MAX_CERTIFICATES:
            del self._fetched[next(iter(self._fetched))]
        return [key]
