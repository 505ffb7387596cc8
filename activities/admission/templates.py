"""Fills in content from the templates folder. See docs/templates.md."""

from decimal import localcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import FileSystemLoader, TemplateError, TemplateSyntaxError, UndefinedError, meta

from activities.admission.rendering.environment import Environment
from activities.admission.rendering.formats import READER, Reader
from activities.admission.rendering.locales import nearest_folder_first
from activities.admission.rendering.values import (
    ARITHMETIC,
    Cell,
    Misused,
    Text,
    Unreadable,
    for_template,
)
from activities.privacy.masking import scrub
from onceward.content import Channel, TemplateContent
from onceward.errors import InvalidRequest
from onceward.request import MAX_REQUEST_BYTES

_FILES = {
    Channel.EMAIL: {"subject": "subject.txt", "text": "email.txt", "html": "email.html"},
    Channel.SMS: {"text": "sms.txt"},
    Channel.PUSH: {"title": "title.txt", "text": "push.txt"},
    Channel.CHAT: {"text": "chat.txt"},
}
_DEFAULT_LOCALE = "en"


class Templates:
    def __init__(self, folder: Path | None, *, watch: bool = True) -> None:
        """Without `watch`, the disk is read once and later edits go unseen."""
        self.from_csv = False
        """Whether variables are a spreadsheet's cells, in which 1.234 is ambiguous."""
        self._folder = folder
        self._loader = FileSystemLoader(folder or (), encoding="utf-8-sig")
        # What is escaped follows from the file being rendered, and not from a partial's name.
        self._jinja = Environment(self._loader, escape=False, watch=watch)
        self._html_jinja = Environment(self._loader, escape=True, watch=watch)
        self._files = self._find_files if watch else lru_cache(1024)(self._find_files)

    def render(self, channel: Channel, content: TemplateContent) -> dict[str, Any]:
        """The content's fields. All come from one locale, so that languages are never mixed."""
        files = self._files(channel, content.template, content.locale)
        variables = for_template(content.variables, Cell if self.from_csv else Text)
        READER.set(Reader(content.locale or _DEFAULT_LOCALE, plain_spaces=channel is Channel.SMS))
        with localcontext(ARITHMETIC):
            rendered = {field: self._fill(name, variables) for field, name in files.items()}
        if clash := sorted(rendered.keys() & (content.model_extra or {}).keys()):
            raise InvalidRequest(f"content.{clash[0]}", "comes from the template too")
        return rendered | (content.model_extra or {})

    def variables_of(self, template: str | None) -> set[str] | None:
        """What any file of this template, or of any template, reads. None if that is unknown."""
        every = {name for name in self._jinja.list_templates() if _is_source(name)}
        own = {name for name in every if template is None or name.startswith(f"{template}/")}
        waiting = {name for name in own if name.endswith((".txt", ".html"))}
        variables: set[str] = set()
        seen: set[str] = set()
        while waiting:
            seen.add(name := waiting.pop())
            try:
                tree = self._jinja.parse(self._loader.get_source(self._jinja, name)[0])
                variables |= meta.find_undeclared_variables(tree)
            except TemplateError, OSError, UnicodeError:
                return None  # a request that uses this file is refused with the cause
            for other in meta.find_referenced_templates(tree):
                waiting |= ({other} if other else every) - seen
        return variables if seen else None

    def _find_files(self, channel: Channel, template: str, tag: str | None) -> dict[str, str]:
        if self._folder is None:
            raise InvalidRequest("content.template", "the settings name no templates folder")
        base = self._folder / template
        locales = nearest_folder_first(tag, [path.name for path in base.glob("*/")]) if tag else []
        for locale in [*locales, ""]:
            files = {
                field: Path(template, locale, name).as_posix()
                for field, name in _FILES.get(channel, {}).items()
                if (base / locale / name).is_file()
            }
            if files:
                return files
        raise InvalidRequest("content.template", f"{template} has no files for {channel}")

    def _fill(self, name: str, variables: dict[str, Any]) -> str:
        jinja = self._html_jinja if name.endswith(".html") else self._jinja
        try:
            pieces, size = [], 0
            for piece in jinja.get_template(name).generate(variables):
                pieces.append(piece)
                if (size := size + len(piece)) > MAX_REQUEST_BYTES:
                    raise InvalidRequest("content", f"{name} renders past the size limit")
        except UndefinedError as error:
            # The name that an object lacks may be a variable's value, as in `plans[email]`.
            said = scrub(str(error), variables) if " has no " in str(error) else error
            raise InvalidRequest("content.variables", f"{name}: {said}") from None
        except Unreadable as error:
            if error.variable:
                field, problem = f"content.variables.{error.variable[:60]}", error.problem
                raise InvalidRequest(field, f"{problem} ({name})") from None
            raise InvalidRequest("content.variables", f"{name}: a value {error.problem}") from None
        except Misused as error:
            raise InvalidRequest("content.template", f"{name}: {error}") from None
        except ZeroDivisionError:
            raise InvalidRequest("content.variables", f"{name} divides by zero") from None
        except TemplateSyntaxError as error:
            problem = f"{error.name}, line {error.lineno}: {error.message}"
            raise InvalidRequest("content.template", problem) from None
        except InvalidRequest:
            raise
        except Exception as error:  # its text could quote a variable
            raise InvalidRequest("content.template", f"{name}: {type(error).__name__}") from None
        return "".join(pieces)


def _is_source(name: str) -> bool:
    return name.endswith((".txt", ".html", ".htm", ".j2", ".jinja", ".jinja2"))
