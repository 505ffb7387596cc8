"""Email addresses and phone numbers, normalised. An error never quotes the address."""

import re
import unicodedata
from dataclasses import dataclass
from email.headerregistry import Address
from functools import lru_cache

import phonenumbers
from email_validator import SPECIAL_USE_DOMAIN_NAMES, EmailNotValidError, validate_email
from email_validator.rfc_constants import CASE_INSENSITIVE_MAILBOX_NAMES

# Invisible marks that come along when a number is copied from a phone or a web page.
_INVISIBLE = re.compile("[\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_PLAIN_EMAIL = re.compile(r"([\w+-]+(?:\.[\w+-]+)*)@([A-Za-z0-9.-]+)", re.ASCII)
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian, in Indic scripts and in emoji
_STRAY_DOT = re.compile(r"(?=\.|[^@]*\.[.@])([\w.+-]+)(@[^@]+)", re.ASCII)
_OLD_MEXICAN_MOBILE = re.compile(r"\+521(\d{10})")

# A company's own relay delivers to these. Changing the list is the library's way to allow them.
SPECIAL_USE_DOMAIN_NAMES[:] = set(SPECIAL_USE_DOMAIN_NAMES) - {"arpa", "local", "test"}


@dataclass(frozen=True)
class Mailbox:
    email: str
    """The domain is in ASCII, as every provider takes it."""
    name: str | None = None

    def __str__(self) -> str:
        """`Name <address>`, quoted where needed and not MIME-encoded."""
        if not self.name:
            return self.email
        return f"{str(Address(self.name, 'x', 'x')).removesuffix('<x@x>')}<{self.email}>"


@lru_cache(maxsize=1024)
def mailbox(text: str) -> Mailbox:
    """Read `zoe@example.com` or `Zoë <zoe@example.com>`."""
    # The library spends its time on the domain, which most addresses of a large run share.
    if len(text) <= 64 and (plain := _PLAIN_EMAIL.fullmatch(text)):
        local, domain = plain.groups()
        if local.lower() not in CASE_INSENSITIVE_MAILBOX_NAMES:
            return Mailbox(f"{local}@{_ascii_domain(domain)}")
    return _validated(text)


@lru_cache(maxsize=16_384)
def _ascii_domain(domain: str) -> str:
    return _validated(f"x@{domain}").email.removeprefix("x@")


def _validated(text: str) -> Mailbox:
    name, text = _name_and_address(text)
    if _STRAY_DOT.fullmatch(text):
        raise ValueError(
            "is not one email address: it has a stray period before the @. If that is no typing"
            " mistake, put the part before the @ in quotation marks"
        )
    try:
        found = validate_email(text, check_deliverability=False, allow_quoted_local=True)
    except EmailNotValidError as error:
        cause = "it holds more than one @" if text.count("@") > 1 else str(error).split(":")[0]
        raise ValueError(f"is not one email address: {cause}") from None
    # Legal within quotation marks, but a provider that splits a list would see other addresses.
    if re.search(r"[@<>,;\\]", found.local_part):
        raise ValueError("is not one email address: it holds one of @ < > , ; \\ before the @")
    return Mailbox(f"{found.local_part}@{found.ascii_domain}", name or None)


def _name_and_address(text: str) -> tuple[str, str]:
    text = _INVISIBLE.sub(lambda mark: mark[0] if mark[0] in _JOINERS else "", text)
    text = re.sub(rf"^[\s{_JOINERS}]+", "", text).removeprefix("mailto:")
    name, bracket, rest = text.rpartition("<")
    rest = _INVISIBLE.sub("", rest).strip()
    if not (bracket and rest.endswith(">")):
        return "", _INVISIBLE.sub("", text).strip()
    name, address = name.replace("\t", " ").strip(), rest.removesuffix(">").strip()
    if quoted := _QUOTED.fullmatch(name):
        name = re.sub(r"\\(.)", r"\1", quoted[1])
    # People leave commas, dots and nicknames unquoted. An @ could be a second address.
    elif re.search("[<>@]", name) and name.lower() != address.lower():
        raise ValueError("is not one email address: it holds a second @, < or >")
    if any(unicodedata.category(one) in ("Cc", "Cs", "Zl", "Zp") for one in name):
        raise ValueError("is not one email address: its name holds a control character")
    return re.sub(rf"^[\s{_JOINERS}]+", "", name).strip(), address


def with_quotes_restored(address: str) -> str:
    """Logs and people drop the quotation marks of `"taro..yamada"@mobile.example`."""
    found = _STRAY_DOT.fullmatch(address)
    return f'"{found[1]}"{found[2]}' if found else address


def phone_number(text: str) -> str:
    """E.164. The country is never guessed."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).strip().removeprefix("tel:")
    if re.fullmatch(r"\+?\d[.,]?\d*[eE]\+?\d+", text):
        raise ValueError(
            "is in scientific notation: a spreadsheet took the phone number for a number and"
            " dropped digits. Export the column as text"
        )
    if re.fullmatch(r"\+?\d+[.,]0", text) or re.fullmatch(r"-\d+", text):
        raise ValueError("was turned into a number by a spreadsheet. Export the column as text")
    # An apostrophe is how a spreadsheet keeps the plus sign.
    if not text.lstrip("'(").startswith("+"):
        raise ValueError(
            "needs + and a country code, as in +12025550123 (spreadsheets drop the + from numbers)"
        )
    if not re.fullmatch(r"'?[\d\s+().\-\u2010-\u2015/]+", text):
        raise ValueError("is not one phone number: it holds letters or an extension")
    try:
        number = phonenumbers.parse(text)
    except phonenumbers.NumberParseException:
        raise ValueError("is not a phone number with a known country code") from None
    # Mexico has dropped the 1 before mobile numbers, but WhatsApp and many records still have it.
    if old := _OLD_MEXICAN_MOBILE.fullmatch(f"+{number.country_code}{number.national_number}"):
        number = phonenumbers.parse(f"+52{old[1]}")
    # Length only: the library's list of assigned ranges ages, and a new number must still work.
    possible = phonenumbers.is_possible_number_with_reason(number)
    if possible != phonenumbers.ValidationResult.IS_POSSIBLE:
        raise ValueError("has too many or too few digits for its country")
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)


def country_of(e164: str) -> str:
    number = phonenumbers.parse(e164)
    return phonenumbers.region_code_for_number(number) or f"+{number.country_code}"
