import pytest

from activities.settings.file import load_settings, validate
from activities.settings.loaded import BadSettings, LoadedSettings
from onceward import Channel

ALLOW = [
    "*@Bank.example",
    "*@*.qa.example",
    "ann+*@bücher.example",
    "+1 (202) 555-0123",
    "+44 7700 900*",
    "test-*",
    "https://*.bank.example/hook",
]


@pytest.mark.parametrize(
    ("channel", "address", "allowed"),
    [
        ("email", "zoe@bank.example", True),
        ("email", "Zoë <Zoe.O'Neil@BANK.example>", True),
        ("email", "zoe@eu.west.qa.example", True),
        ("email", "ann+1@xn--bcher-kva.example", True),
        ("email", "zoe@qa.example", False),
        ("email", "zoe@mail.bank.example", False),
        ("email", "zoe@notbank.example", False),
        ("email", "zoe@bank.example.example.com", False),
        ("email", "zoe@bаnk.example", False),  # a Cyrillic letter
        ("email", '"zoe@bank.example" <zoe@example.com>', False),
        ("email", '"<zoe@bank.example>" <zoe@example.com>', False),
        ("email", "zoe%example.com@bank.example", False),
        ("email", "example.com!zoe@bank.example", False),
        ("email", "test-zoe@example.com", False),
        ("sms", "+12025550123", True),
        ("sms", "+447700900123", True),
        ("sms", "+120255501234", False),
        ("chat", "test-alerts", True),
        ("chat", "latest-alerts", False),
        ("webhook", "https://a.bank.example/hook", True),
        ("webhook", "https://a.bank.example@example.com/hook", False),
        ("webhook", "https://example.com/.bank.example/hook", False),
        ("webhook", "https://example.com#.bank.example/hook", False),
        ("webhook", "https://example.com/zoe@bank.example", False),
        ("webhook", "https://zoe@bank.example", False),
    ],
)
def test_a_pattern_matches_the_whole_bare_address(channel, address, allowed):
    staging = validate({"staging": {"allow": ALLOW}}).staging
    assert staging.allows(Channel(channel), address) is allowed


def test_an_empty_section_allows_nobody_and_no_section_allows_all(tmp_path):
    for text, allowed in (("[staging]\n", False), ("", True)):
        (path := tmp_path / "onceward.toml").write_text(text)
        config = LoadedSettings(load_settings(path))
        assert {config.may_reach(channel, "zoe@bank.example") for channel in Channel} == {allowed}


@pytest.mark.parametrize(
    "pattern",
    ["*", "*@*bank.example", "*@bank.*", "*@*", "@bank.example", "A <a@b.example>", "a, b", "+12"],
)
def test_a_pattern_that_is_too_wide_or_could_match_nothing_is_refused(pattern):
    with pytest.raises(BadSettings, match=r"^staging\.allow\.0: "):
        validate({"staging": {"allow": [pattern]}})


@pytest.mark.parametrize(
    ("redirect", "error"),
    [({"email": "nobody"}, "staging.redirect.email: is not one email"), ({"fax": "1"}, "fax")],
)
def test_a_redirect_that_no_provider_can_reach_is_refused(redirect, error):
    providers = {"mail": {"kind": "sendgrid", "api_key": "key"}}
    with pytest.raises(BadSettings, match=error):
        LoadedSettings(validate({"providers": providers, "staging": {"redirect": redirect}}))
