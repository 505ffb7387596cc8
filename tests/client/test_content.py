import pytest

from onceward import InvalidRequest, Request

MAIL = {"subject": "Hello", "text": "Hi"}


def read(channel, content):
    usual = {"source": "shop", "key": "1", "purpose": "receipt", "to": "someone"}
    return Request.read(usual | {"channel": channel, "content": content})


@pytest.mark.parametrize(
    ("channel", "content", "identity"),
    [
        ("email", MAIL, b'["someone", {"subject": "Hello", "text": "Hi"}]'),
        ("sms", {"text": "Hi"}, b'["someone", {"text": "Hi"}]'),
        ("push", {"title": "Hi"}, b'["someone", {"title": "Hi"}]'),
        (
            "sms",
            {"provider_template": {"name": "a"}},
            b'["someone", {"provider_template": {"name": "a"}}]',
        ),
    ],
)
def test_a_field_that_is_not_used_is_no_part_of_the_identity(channel, content, identity):
    request = read(channel, content)
    assert request.identity() == Request.read(request.to_json()).identity() == identity


@pytest.mark.parametrize(
    ("channel", "content", "error"),
    [
        ("email", {"text": "Hi"}, "content.subject: is required"),
        ("sms", {}, "content.text: is required"),
        ("sms", {"provider_template": {}}, "content.provider_template.name: is required"),
        (
            "sms",
            {"provider_template": {"name": "a b"}},
            "content.provider_template.name: must be a name .*",
        ),
        (
            "email",
            MAIL | {"headers": {"A b": "c"}},
            "content.headers.A b.*: must be a header's name.*",
        ),
        ("email", MAIL | {"headers": {"A": "x" * 996}}, "content.headers: A has more than 995 .*"),
        (
            "sms",
            {"provider_template": {"name": "a", "variables": {"due": [float("nan")]}}},
            "content.provider_template.variables: holds a number that JSON cannot carry",
        ),
        (
            "email",
            MAIL | {"unsubscribe_url": "http://a.example"},
            ".*_url: must be an https:// URL.*",
        ),
        ("email", MAIL | {"unsubscribe_url": "https://a.example\n"}, ".*_url: must be an https.*"),
        ("email", MAIL | {"provider_tags": ["é"]}, "content.provider_tags.0: must be 1 to 128 .*"),
        ("push", {"title": "Hi", "image_url": "a.png"}, "content.image_url: must be an https.*"),
        (
            "push",
            {"title": "Hi", "link_url": "/orders"},
            "content.link_url: must be a URL such as.*",
        ),
        ("push", {"data": {"a": "b"}, "link_url": "shop://a"}, "content: needs a title or text .*"),
        ("webhook", {"type": "a b"}, "content.type: must be words of .*"),
    ],
)
def test_a_bad_field_gets_one_sentence(channel, content, error):
    with pytest.raises(InvalidRequest, match=f"^{error}$"):
        read(channel, content)
