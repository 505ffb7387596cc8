"""Runs an Apprise plugin with no network: it writes one request, and later reads the response.

Left to itself a plugin blocks, follows redirects, may retry, and says only True or False. So
its module's `requests` is replaced by a stand-in, and Onceward makes the call.
"""

import io
import logging
import re
import sys
from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import requests
from apprise import AppriseAsset, NotifyFormat
from apprise.conversion import convert_between
from apprise.plugins import N_MGR, url_to_dict

from activities.providers.http import Response

# Apprise's log lines quote URLs and messages.
logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").addHandler(logging.NullHandler())

_REFUSED_OPTIONS = {
    "Onceward decides when to send again": ("retry", "wait", "optional"),
    "a message is never split or cut": ("overflow",),
    "a redirect is never followed": ("redirect",),
    "the provider's `timeout` applies": ("cto", "rto"),
    "certificates are always checked; name your own authority in SSL_CERT_FILE": ("verify",),
    "text is always sent as plain text": ("format", "emojis", "parse", "template"),
}
_APPRISE_NETWORKING = ("apprise.utils.http", "apprise.utils.socket")
_METHODS = ("get", "post", "put", "patch", "delete", "head")
_REQUEST_PARTS = ("headers", "files", "data", "params", "auth", "json")
_ASSET = AppriseAsset(
    app_id="Onceward",
    app_desc="Onceward",
    app_url="",
    image_url_mask="",
    image_url_logo="",
    image_path_mask=False,
    interpret_emojis=False,
    allow_templates=False,
)


@dataclass
class Run:
    """What a plugin did with one text."""

    response: Response | None
    """For its first request. It is stopped at any request for which there is none."""
    written: list[requests.PreparedRequest] = field(default_factory=list)
    succeeded: bool = False


class _Stopped(BaseException):
    """No `Exception`, as a plugin may catch those and try again."""


_RUN = ContextVar[Run]("apprise_run")


class _OfflineRequests:
    """What a plugin sees as `requests`."""

    def __getattr__(self, name: str) -> Any:
        if name == "request":
            return _note_request
        return partial(_note_request, name) if name in _METHODS else getattr(requests, name)


def _note_request(method: str, url: str, **options: Any) -> requests.Response:
    if (run := _RUN.get(None)) is None:  # some plugins log out when they are discarded
        raise requests.ConnectionError
    parts = {name: options.get(name) for name in _REQUEST_PARTS}
    run.written.append(requests.Request(method, url, **parts).prepare())
    if run.response is None or len(run.written) > 1:
        raise _Stopped
    response = requests.Response()
    response.status_code, response.raw = run.response.status, io.BytesIO(run.response.body)
    response.headers.update(run.response.headers)
    return response


class Plugin:
    """Apprise's plugin for one URL. No `ValueError` from here quotes the URL."""

    def __init__(self, url: str) -> None:
        if re.search(r"\s|[,;]\w+://", url):
            raise ValueError("must be one URL, with no spaces")
        parsed = url_to_dict(url)  # type: ignore[no-untyped-call]
        if not parsed or parsed["schema"] not in N_MGR:
            raise ValueError("is not a URL that Apprise knows")
        given = {name.lower() for name in parsed.get("qsd", ())}
        for why, names in _REFUSED_OPTIONS.items():
            if refused := given.intersection(names):
                raise ValueError(f"may not set `{min(refused)}`: {why}")
        self._class = N_MGR[parsed["schema"]]
        self.name = self._class.__module__.removeprefix("apprise.plugins.")
        _take_offline(self._class)
        parsed.pop("format", None)  # Discord's `thread` switches Markdown on
        self._arguments = parsed | {"parse": False}  # and without this, its text can ping
        try:
            self.limits = self._instance()
        except Exception:
            raise ValueError(f"is not a valid URL for {self._class.service_name}") from None

    def run(self, text: str, response: Response | None = None) -> Run:
        """Takes no longer than writing the request does."""
        token = _RUN.set(run := Run(response))
        try:
            with suppress(_Stopped):
                plugin = self._instance()
                form = plugin.resolve_format(NotifyFormat.TEXT)
                body = convert_between(NotifyFormat.TEXT, form, text)  # type: ignore[no-untyped-call]
                run.succeeded = plugin.notify(body=body, body_format=form, body_passthrough=False)
        finally:
            _RUN.reset(token)
        return run

    def _instance(self) -> Any:
        """A new one each time, as a plugin remembers rate limits and sleeps on them."""
        plugin = self._class(**deepcopy(self._arguments) | {"asset": _ASSET})
        plugin.throttle = lambda *_, **__: None
        return plugin


def _take_offline(plugin: Any) -> None:
    """Refuses a plugin that could reach the network by any way but its module's `requests`."""
    module = sys.modules[plugin.send.__module__]
    origins = {getattr(value, "__module__", None) for value in vars(module).values()}
    is_one_file = module.__package__ == "apprise.plugins"
    if not (
        is_one_file and hasattr(module, "requests") and origins.isdisjoint(_APPRISE_NETWORKING)
    ):
        raise ValueError(f"is for {plugin.service_name}, which does not send with one HTTP request")
    vars(module)["requests"] = _OfflineRequests()
