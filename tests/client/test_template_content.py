import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from onceward import InvalidRequest, Request

SMS = {"source": "shop", "key": "k", "purpose": "bill", "channel": "sms", "to": "+12025550123"}


def sent(**content):
    return json.loads(Request.read(SMS | {"content": {"template": "bill"} | content}).to_json())


def test_decimals_dates_and_uuids_travel_as_exact_text():
    variables = {
        "lines": [{"net": Decimal("12345678901234567.10")}, Decimal("1E+3")],
        "period": (date(2027, 3, 4), datetime(2027, 3, 4, 9, tzinfo=UTC)),
        "id": UUID(int=1),
    }
    assert sent(variables=variables)["content"]["variables"] == {
        "lines": [{"net": "12345678901234567.10"}, "1000"],
        "period": ["2027-03-04", "2027-03-04T09:00:00+00:00"],
        "id": "00000000-0000-0000-0000-000000000001",
    }


@pytest.mark.parametrize(("given", "kept"), [("en_US.UTF-8", "en-US"), ("de_ch", "de_ch")])
def test_a_posix_locale_is_taken_and_a_plain_tag_is_left_alone(given, kept):
    assert sent(locale=given)["content"]["locale"] == kept


@pytest.mark.parametrize(
    ("content", "sentence"),
    [
        ({"template": "../bill"}, "content.template: must be the name of a template's folder"),
        ({"template": "bill\n"}, "content.template: must be the name of a template's folder"),
        ({"locale": "en-US,en;q=0.9"}, "content.locale: must be one language tag"),
        ({"variables": {"a": Decimal("NaN")}}, "content.variables: holds a Decimal that is not"),
        ({"variables": {"a": [float("inf")]}}, "content.variables: holds a number that JSON"),
    ],
)
def test_a_bad_field_gets_a_sentence(content, sentence):
    with pytest.raises(InvalidRequest, match=sentence):
        sent(**content)
