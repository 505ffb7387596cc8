"""Filters and operators: each gives the right value, or refuses."""

from datetime import date
from decimal import Decimal

import pytest
from jinja2 import Template

from activities.admission.templates import Templates
from onceward import Channel, InvalidRequest, TemplateContent


@pytest.fixture
def render(tmp_path):
    (tmp_path / "t").mkdir()

    def rendered(expression, x, locale=None, channel=Channel.SMS):
        (tmp_path / "t" / f"{channel}.txt").write_text(f"{{{{ {expression} }}}}")
        content = TemplateContent(template="t", locale=locale, variables={"x": x})
        return Templates(tmp_path).render(channel, content)["text"]

    return rendered


@pytest.mark.parametrize(
    ("expression", "x", "locale", "text"),
    [
        ("x|money('EUR')", 1234.5, None, "€1,234.50"),
        ("x|money('eur')", "1234.5", "de", "1.234,50 €"),
        ("x|money('INR')", 12345678, "en-IN", "₹1,23,45,678.00"),
        ("x|money('JPY')", "1234.5", "en", "¥1,235"),
        ("x|money('KWD')", Decimal("1.234"), "en", "KWD1.234"),
        ("x|money('USD')", 2.665, "en-QO", "$2.67"),
        ("x|money('USD')", "-0.001", "en", "$0.00"),
        ("x|money('USD')", "9" * 30 + ".01", "en", "$" + ",".join(["999"] * 10) + ".01"),
        ("x|money('EUR', locale='en')", 5, "de", "€5.00"),
        ("x|number", "1234.56789", "de", "1.234,56789"),
        ("x|number(2) ~ ' ' ~ x|number", 1234.5, "fr", "1 234,50 1 234,5"),
        ("x|percent ~ ' ' ~ x|percent(0)", "0.085", "en", "8.5% 9%"),
        ("x|date('long')", date(2027, 3, 4), "de", "4. März 2027"),
        ("x|date('d MMMM y', zone='asia/tokyo')", "2027-03-04T23:00:00Z", "fr", "5 mars 2027"),
        ("x|time", "2027-03-04T14:30:00.000+0100", "en", "2:30 PM"),
        ("x|datetime(zone='Europe/Berlin')", "2027-03-04T14:30Z", "de", "04.03.2027, 15:30:00"),
        ("x|read_number('de')", "1.234,50", None, "1234.50"),
        ("x|read_number('en')", "1,234", None, "1234"),
        ("x|read_number('fr')", "-1 234,5", None, "-1234.5"),
        ("x|read_number('de-CH')", "1'234.50", None, "1234.50"),
        ("x|read_number('en-IN')", "1,23,456", None, "123456"),
        ("x|read_date('%d/%m/%Y')|date", "03/04/2027", "en", "Apr 3, 2027"),
        ("x|read_date('%d/%m/%Y') > '2027-04-01'", "03/04/2027", None, "True"),
        ("'%.2f'|format(x|float)", "2.675", None, "2.68"),
        ("'%(n)05d%% %(n)s' % {'n': x}", "42", None, "00042% 42"),
        ("x|round(2) ~ ' ' ~ 2.5|round ~ ' ' ~ 7|round", "2.675", None, "2.68 3.0 7"),
        ("(x / 60)|int ~ ' ' ~ 10 / 2 ~ ' ' ~ 7 // 2", 150, None, "2 5.0 3"),
        ("x|sum(attribute='net')", [{"net": "0.10"}, {"net": 0.2}], None, "0.30"),
        ("x|max ~ x|sort|join(',')", ["9", "10", "2"], None, "102,9,10"),
        ("x|select('gt', 5)|join(',')", ["9", "10", "2"], None, "9,10"),
        ("x * 2 ~ ' ' ~ -x ~ ' ' ~ x % 5", "12", None, "24 -12 2"),
        ("x * 3", 1.1, None, "3.3"),
        ("'0' * 3 + x", "12", None, "00012"),
        ("x + x", "ab", None, "abab"),
        ("x == 0 and x in [0, 1] and -1 < x < 1 and x is even", "0.00", None, "True"),
        ("x > '9' and x != '10.0'", "10", None, "True"),
        ("x > '2027-01-31'", "2027-02-01", None, "True"),
        ("x == false", "FALSE", None, "True"),
        ("x|select|join(',')", ["false", "0.00", "000000", "no one"], None, "000000,no one"),
        ("x|money('CHF') ~ ' ' ~ x|number", 1234567.5, "de-CH", "CHF 1'234'567.50 1'234'567.5"),
        ("'{0:05} {0:,.2f} {0:d} {0:>3}'.format(x)", "42", None, "00042 42.00 42  42"),
        ("x.split(',')|map('trim')|max", "9, 10", None, "10"),
        ("x|map('replace', '$', '')|min", ["$9", "$10"], None, "9"),
        ("x|min", ["2027-01-01T10:00+09:00", "2027-01-01T05:00Z"], None, "2027-01-01T10:00+09:00"),
        ("x < '2027-01-01T05:00Z'", "2027-01-01T10:00+09:00", None, "True"),
        ("x != '' and x != 'unlimited' and x == '5' and x not in {'a': 1}", 5, None, "True"),
        ("x in [1, 'all']", "all", None, "True"),
        ("x|read_date('%m/%d/%Y %I:%M %p')|time", "3/4/2027 2:30 PM", "de", "14:30"),
        ("x|read_date('%Y%m%d')", "20270304", None, "2027-03-04"),
        ("x|date(\"d 'de' MMMM\")", "2027-03-04", "es", "4 de marzo"),
    ],
)
def test_a_value_is_written_exactly(render, expression, x, locale, text):
    assert render(expression, x, locale) == text


@pytest.mark.parametrize("x", ["1,234.50", "n/a", "inf", "nan", "1_000", "", "$5"])
def test_nothing_makes_a_number_of_what_it_cannot_read(render, x):
    for expression in (
        *("x|float", "x|float(0)", "x|float|default(0)", "x|int", "x|int(0)", "x|round", "x|abs"),
        *("x|filesizeformat", "'%d'|format(x)", "'%.2f' % x", "[x]|sum", "[x]|map('float')|list"),
        *("x|money('USD')", "x|number", "x|percent", "x|decimal", "x|read_number('de')"),
        *("x * 2", "x + 1", "-x", "x == 0", "x != 0", "x > 0", "x > '5'", "x in [0]", "x is odd"),
        *("[x]|reject('eq', 0)|list", "[x, 1]|max"),
    ):
        with pytest.raises(InvalidRequest, match=r"content\.variables\.x: is .*number"):
            render(expression, x)


@pytest.mark.parametrize(
    ("expression", "x", "cause"),
    [
        ("x|number", "1,234", "ambiguous: its comma"),
        ("x|date", "03/04/2027", "ambiguous: the day or the month"),
        ("x|date", "31/04/2027", "not an ISO 8601 date"),
        ("x|date", "2027-02-30", "not a date and time that exists"),
        ("x|date", 46085, "not an ISO 8601 date"),
        ("x|time", "2027-03-04", "has no time of day"),
        ("x|time(zone='Asia/Tokyo')", "2027-03-04 09:00", "has no offset"),
        ("x|datetime('long')", "2027-03-04 09:00", "has no offset"),
        ("x|date('dd/mm/y')", "2027-03-04", "mm is the minute"),
        ("x|date('YYYY')", "2027-03-04", "a style is"),
        ("x|date('%d')", "2027-03-04", "a style is"),
        ("x|read_number('en')", "12,34", "not a number as en writes them"),
        ("x|read_date('%d/%m/%Y')", "12/31/2027", "not a date of the form"),
        ("5|money(x)", "EURO", "not an ISO 4217"),
        ("5|number(locale=x)", "qqq", "formats are not known"),
        ("x|money('USD')", True, "not a number"),
        ("x|int", "12.99", "not a whole number"),
        ("x|float", "12345678901234567.89", "more digits than a float"),
        ("x + x", "10.50", "is ambiguous"),
        ("x|sum", "129", "not a list"),
        ("x|max", "129", "not a list"),
        ("x == true", "maybe", "not true or false"),
        ("x.get('a')", {"b": 1}, "would print as None"),
        ("x.items", {"items": 1}, "is a method"),
        ("x", [1, None], "a list holds null"),
        ("x|money('IDR')", 99999999999999.99, "too large for a JSON number"),
        ("'{:05}'.format(x)", "n/a", "not a number"),
        ("x|date('Long')", "2027-03-04", "a style is"),
        ("x|time('hh:MM')", "2027-03-04T10:00", "mm is the minute"),
        ("x|read_date('%d/%M/%Y')", "03/04/2027", "%m is the month"),
        ("x|read_date('%d/%m/%Y %H:%M %p')", "03/04/2027 2:30 PM", "%I with %p"),
        ("x|read_date('%d/%m/%Y %I:%M')", "03/04/2027 12:30", "%I with %p"),
        ("x|read_date('%Y%m%d')", "2027111", "not a date of the form"),
        ("x|money", 5, "money takes a currency"),
        ("x|number(-1)", 5, "decimal places"),
        ("x|round(2, 'up')", 5, "common, ceil or floor"),
        ("1 / x", "0.00", "divides by zero"),
        ("1 / x", 0, "divides by zero"),
        ("'%s of %s'|format(x)", 1, "one value for each %"),
        ("x.strftime('%d')", "2027-03-04", "use the filter date"),
        ("y|money('USD')", 1, "'y' is undefined"),
        ("y|items|list", 1, "'y' is undefined"),
    ],
)
def test_a_refusal_names_the_cause_and_not_the_value(render, expression, x, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        render(expression, x)
    assert not (isinstance(x, str) and x in str(refusal.value))


@pytest.mark.parametrize("x", ["0", "0.00", "false"])
def test_text_that_counts_as_false_survives_the_filters_for_text(render, x):
    for name in (
        *("capitalize", "center(9)", "e", "indent", "lower", "replace('x', 'y')", "string"),
        *("striptags", "title", "trim", "truncate", "upper", "urlencode", "urlize", "wordwrap"),
    ):
        assert render(f"x|{name}", x) == Template(f"{{{{ x|{name} }}}}").render(x=x)


def test_only_a_text_message_loses_its_no_break_spaces(render):
    assert render("x|money('EUR')", 5, "de", Channel.CHAT) == "5,00\xa0€"


def test_a_constant_in_an_imported_macro_follows_each_requests_locale(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "fee.j2").write_text("{% macro fee() %}{{ 1.5|number }}{% endmacro %}")
    (tmp_path / "t" / "sms.txt").write_text("{% from 'fee.j2' import fee %}{{ fee() }}")
    templates = Templates(tmp_path)
    for locale, text in (("de", "1,5"), ("en", "1.5")):
        content = TemplateContent(template="t", locale=locale)
        assert templates.render(Channel.SMS, content) == {"text": text}
