from email.utils import parseaddr

import pytest
from email_validator import EmailNotValidError, validate_email
from hypothesis import example, given, settings
from hypothesis import strategies as st

from activities.recipients.addresses import mailbox, phone_number
from activities.recipients.spelling import spelling
from onceward import Channel
from onceward.request import fold_address


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        (" Zoe@EXAMPLE.com\u200b", "Zoe@example.com"),
        ("mailto:zoe@bücher.example", "zoe@xn--bcher-kva.example"),
        ("Tremblay, Zoë <zoe@example.com>", '"Tremblay, Zoë" <zoe@example.com>'),
        ("<zoe@example.com>", "zoe@example.com"),
        ('"zoe"@example.com', "zoe@example.com"),
        ('Taro <"taro..yamada"@Mobile.example>', 'Taro <"taro..yamada"@mobile.example>'),
        ('Robert "Bob" Lee <bob@example.com>', r'"Robert \"Bob\" Lee" <bob@example.com>'),
        ("bob@example.com <bob@example.com>", '"bob@example.com" <bob@example.com>'),
        ("ops@corp.local", "ops@corp.local"),
        ("ops@nas.home.arpa", "ops@nas.home.arpa"),
    ],
)
def test_an_email_address_gets_one_spelling(written, normal):
    assert str(mailbox(written)) == normal
    assert mailbox(normal) == mailbox(written)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ('"Tremblay, Zoe"', "Tremblay, Zoe"),
        ('"Bob" Lee', '"Bob" Lee'),
        (r'"A \"B\" <C>"', 'A "B" <C>'),
        ("علی\u200cرضا", "علی\u200cرضا"),
        ('"علی\u200cرضا, Jr"', "علی\u200cرضا, Jr"),
        ("\u202eZoe 👩\u200d💻", "Zoe 👩\u200d💻"),
    ],
)
def test_a_name_keeps_its_commas_quotation_marks_and_joiners(written, name):
    box = mailbox(f"{written} <zoe\u200c@example.com>")
    assert (box.name, box.email) == (name, "zoe@example.com")
    assert mailbox(str(box)) == box


@pytest.mark.parametrize(
    ("channel", "hashed", "others"),
    [
        (Channel.SMS, "+525512345678", ["+5215512345678", "+52 1 (55) 1234-5678"]),
        (Channel.EMAIL, "bob@example.com", ['"Bob"@example.com', 'R "B" L <bob@example.com>']),
        (Channel.EMAIL, '"t..y"@a.example', ['T, "Y" <"T..Y"@a.example>', r'"t.\.y"@a.example']),
        (Channel.EMAIL, '"t y"@a.example', ['<"T Y"@a.example>']),
    ],
)
def test_every_spelling_of_an_address_is_hashed_alike(channel, hashed, others):
    normalise = phone_number if channel is Channel.SMS else mailbox
    for written in (hashed, *others):
        assert fold_address(channel, str(normalise(written))) == hashed
        assert spelling(channel, written) == hashed


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ('"Tremblay, Zoe" <O\'Neil+a@Example.COM>', "o'neil+a@example.com"),
        ("Zoe (work <zoe\u0308@bücher.example>", "zoë@xn--bcher-kva.example"),
        ("علی\u200cرضا <ｚ\u200coe@faß.de>", "zoe@xn--fa-hia.de"),
        ("Zoë，T <zoe@example.com>", "zoë,t <zoe@example.com>"),
    ],
)
def test_an_opt_out_that_the_first_release_stored_still_matches(written, stored):
    """`stored` is what 0.1.0 kept on Python 3.11. Importing it folds it again."""
    assert fold_address(Channel.EMAIL, str(mailbox(written))) == fold_address(Channel.EMAIL, stored)


def test_an_opt_out_may_lack_the_quotation_marks():
    assert spelling(Channel.EMAIL, "Taro.@mobile.example") == '"taro."@mobile.example'


@pytest.mark.parametrize(
    "written",
    [
        *("zoe", "zoe@example", "zoe@a.com, zoe@b.com", "zoe@a..com", "zoe..lee@a.com"),
        *("zoe@a.com <zoe@b.com>", "A <zoe@a.com>, B <zoe@b.com>", '"zoe@a.com,zoe"@b.com'),
        *("zoe\r\nBcc: x <zoe@a.com>", "zoe@a.invalid", "zoe@localhost", "zoe@[127.0.0.1]"),
    ],
)
def test_a_bad_email_address_is_refused_and_not_quoted(written):
    with pytest.raises(ValueError, match="is not one email address") as refusal:
        mailbox(written)
    assert "zoe" not in str(refusal.value)


@settings(max_examples=300)
@given(st.from_regex(r"[aZ0_+.-]{1,6}@[aZ0-]{1,5}(\.[aZ0-]{0,3}){0,2}", fullmatch=True))
@example("PostMaster@Example.com")
@example("a@example.test")
@example("a@xn--bcher-kva.example")
@example("a" * 250 + "@example.com")
def test_the_shortcut_for_plain_addresses_agrees_with_the_library(written):
    try:
        expected = validate_email(written, check_deliverability=False).ascii_email
    except EmailNotValidError:
        with pytest.raises(ValueError, match="is not one email address"):
            mailbox(written)
    else:
        assert mailbox(written).email == expected


@pytest.mark.parametrize(
    "written", ["+44 (0)20 7946 0958", "'+442079460958", "\u202a+44 20‑7946‑0958\u202c"]
)
def test_a_phone_number_becomes_e164(written):
    assert phone_number(written) == "+442079460958"


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("4.42079E+11", "scientific notation"),
        ("1,20256E+10", "scientific notation"),
        ("12025550123.0", "turned into a number"),
        ("-879", "turned into a number"),  # +1-202-555-0123, worked out as a sum
        ("12025550123", r"spreadsheets drop the \+"),
        ("+1202555012", "too many or too few digits"),
        ("+12025550123 x12", "letters or an extension"),
    ],
)
def test_a_mangled_phone_number_is_refused_with_the_cause(written, cause):
    with pytest.raises(ValueError, match=cause):
        phone_number(written)


@settings(derandomize=True, max_examples=300)
@given(st.from_regex(r"[aZ0_+.-]{1,6}@[aZ0_.-]{1,6}", fullmatch=True))
def test_a_plain_address_is_folded_as_the_parser_would_so_stored_hashes_still_match(address):
    assert fold_address(Channel.EMAIL, address) == (parseaddr(address)[1] or address).lower()
