import pytest

from activities.admission.templates import Templates
from onceward import Channel, InvalidRequest, TemplateContent


def render(folder, files, **content):
    for name, text in files.items():
        (folder / "hello" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "hello" / name).write_text(text, encoding="utf-8-sig")
    return Templates(folder).render(Channel.SMS, TemplateContent(template="hello", **content))


@pytest.mark.parametrize(
    ("locale", "text"),
    [("de_ch", "Grüezi"), ("de-AT", "Hallo"), ("DE", "Hallo"), ("fr", "Hello"), (None, "Hello")],
)
def test_the_nearest_locale_is_used(tmp_path, locale, text):
    files = {"sms.txt": "Hello\r\n", "de/sms.txt": "Hallo", "de-CH/sms.txt": "Grüezi"}
    assert render(tmp_path, files, locale=locale) == {"text": text}


@pytest.mark.parametrize(
    ("locale", "folders", "chosen"),
    [
        ("zh-TW", "zh zh-Hant", "zh-Hant"),
        ("zh-HK", "zh zh_TW", "zh_TW"),
        ("zh-Hant-TW", "zh-Hant zh-TW", "zh-TW"),
        ("zh-CN", "zh zh-Hant", "zh"),
        ("zh-Hans", "zh-CN zh-TW", "zh-CN"),
        ("zh-TW", "zh", "zh"),
        ("sr-ME", "sr sr-Latn", "sr-Latn"),
        ("sr_RS@latin", "sr sr-Latn", "sr-Latn"),
        ("en_US.UTF-8", "en en-US", "en-US"),
        ("de-CH-u-co-phonebk", "de de-CH", "de-CH"),
        ("es-MX", "es es-419 es-ES", "es-419"),
        ("pt-AO", "pt pt-PT", "pt-PT"),
        ("pt", "pt-BR pt-PT", "pt-BR"),
        ("no-NO", "nb", "nb"),
        ("iw", "he", "he"),
        ("tlh-QO", "tlh partials", "tlh"),
        ("de-AT", "de-CH", ""),
        ("uk", "ru", ""),
    ],
)
def test_a_locale_gets_the_folder_that_its_reader_can_read(tmp_path, locale, folders, chosen):
    files = {f"{name}/sms.txt": f"in {name}" for name in folders.split()} | {"sms.txt": "in "}
    assert render(tmp_path, files, locale=locale) == {"text": f"in {chosen}"}


@pytest.mark.parametrize("partial", ["a.html.j2", "a.htm", "a.txt", "a.html", "a"])
def test_a_partial_is_escaped_in_html_and_only_there(tmp_path, partial):
    (folder := tmp_path / "hello").mkdir()
    (tmp_path / partial).write_text("{% macro bold(x) %}<b>{{ x }}</b>{% endmacro %}{{ name }}")
    for name in ("email.txt", "email.html"):
        (folder / name).write_text(
            f"{{% include '{partial}' %}} {{% import '{partial}' as m with context %}}"
            "{{ m.bold(name) }} {{ '%(n)s' | format(n=name) }}"
        )
    content = TemplateContent(template="hello", variables={"name": "<i>"})
    assert Templates(tmp_path).render(Channel.EMAIL, content) == {
        "text": "<i> <b><i></b> <i>",
        "html": "&lt;i&gt; <b>&lt;i&gt;</b> &lt;i&gt;",
    }


def test_a_variable_is_never_itself_a_template(tmp_path):
    variables = {"name": "{{ 7 * 7 }}"}
    assert render(tmp_path, {"sms.txt": "{{ name }}"}, variables=variables)["text"] == "{{ 7 * 7 }}"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{{ code }}", "content.variables.*'code' is undefined"),
        ("{{ nothing }}", "content.variables.*'nothing' is undefined"),
        ("{{ name.__class__ }}", "SecurityError"),
        ("{% if %}", "sms.txt, line 1"),
        ("{% for _ in range(99999) %}{{ name | center(99) }}{% endfor %}", "size limit"),
        ("{{ name + [1] }}", "TypeError"),
    ],
)
def test_what_cannot_be_rendered_stops_the_send_without_quoting_a_variable(
    tmp_path, source, problem
):
    with pytest.raises(InvalidRequest, match=problem) as refusal:
        render(tmp_path, {"sms.txt": source}, variables={"name": "Zoë", "nothing": None})
    assert "Zoë" not in str(refusal.value)
