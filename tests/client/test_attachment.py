import pytest

from onceward import Attachment, InvalidRequest, Request


def read(**file):
    content = {"subject": "s", "text": "t", "attachments": [{"filename": "a", **file}]}
    request = {"source": "s", "key": "k", "purpose": "p", "channel": "email", "to": "a@example.com"}
    sent = Request.read(request | {"content": content}).to_json()
    return Request.read(sent).content.attachments[0]


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("data", [b"Paid", b"%PDF\x00\xff"])
def test_bytes_are_the_file_even_if_they_look_like_base64(kind, data):
    assert read(content=kind(data)).data == data


def test_an_attachment_with_a_uri_has_no_data_to_send_by_mistake():
    with pytest.raises(ValueError, match="has not been read"):
        _ = read(uri="s3://bucket/a.pdf").data


@pytest.mark.parametrize(
    ("file", "problem"),
    [({}, "needs content or a uri"), ({"content": "UGFpZA==", "uri": "s3://b/a"}, "has both")],
)
def test_an_attachment_has_content_or_a_uri(file, problem):
    with pytest.raises(InvalidRequest, match=rf"content\.attachments\.0: {problem}"):
        read(**file)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("application/vnd.ms-excel", "application/vnd.ms-excel"),
        ("text/calendar; method=REQUEST", "text/calendar; method=REQUEST"),
        ('text/csv ;charset="utf-8";header=present;', 'text/csv; charset="utf-8"; header=present'),
        ('audio/ogg; codecs="a; b"', 'audio/ogg; codecs="a; b"'),
    ],
)
def test_a_media_type_keeps_its_parameters(given, kept):
    assert Attachment.of("a", b"x", given).content_type == kept


@pytest.mark.parametrize(
    "given",
    [
        "pdf",
        "text/plain\n",
        "text/plain\r\nBcc: eve@example.com",
        "text/plain;\r\n charset=utf-8",
        'text/plain; a="b\r\nBcc: eve@example.com"',
        "text/plain; a*=utf-8''%0D%0ABcc",
        'text/plain; a="=?utf-8?q?=0D=0ABcc?="',
        'text/plain; a="b\\"',
        "text/plain; a=é",
        "text/plain; method",
        "text/plain; a=1; A=2",
        "text/plain; a=" + "b" * 600,
    ],
)
def test_a_media_type_that_could_break_its_header_is_refused_with_a_sentence(given):
    with pytest.raises(InvalidRequest, match=r"0\.content_type: (must|has|names) ") as refused:
        read(content=b"x", content_type=given)
    assert "pattern" not in str(refused.value)
