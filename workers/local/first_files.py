"""`onceward init`: a first settings file and its secrets, for `dev` or for Compose."""

import os
import re
import secrets
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from activities.providers.shared.proxies import is_loopback
from activities.settings.file import FILE_NAME, validate
from activities.settings.loaded import LoadedSettings
from onceward.codec import new_key
from onceward.errors import OncewardError
from workers.local.servers import HOST, free_port
from workers.operations.new_file import new_file

_IMPLICIT_TLS_PORT = 465
_DEV_REDIS_PORT = 16379  # not 6379, which a developer's own Redis often has
_HEAD = """\
# Onceward's settings. docs/settings.md describes every key.
# No secret belongs here: "${file:PATH}" reads a file, and "${NAME}" an environment variable.
"""
_FOR_DEV = """
[redis]
url = "redis://{host}:{port}/0" # `onceward dev` starts a Redis here

[gateway]
listen = "{host}:8480"
# public_url = "https://hooks.bank.example" # for providers' events and unsubscribe links

[encryption]
keys = {{ k1 = "${{file:secrets/encryption-key}}" }}
"""
_FOR_COMPOSE = """
[redis]
url = "${REDIS_URL}"

[database]
url = "${DATABASE_URL}"

[attachments]
store = "/var/lib/onceward" # large files that come in over HTTP or SMTP

[gateway]
listen = "0.0.0.0:8480"
# public_url = "https://hooks.bank.example" # for providers' events and unsubscribe links

[metrics]
listen = "0.0.0.0:9464"

[encryption]
keys = { k1 = "${ONCEWARD_KEY}" }
"""
_SOURCE = """
# An application that calls the HTTP API.
[sources.app]
api_key = "${file:secrets/app-api-key}"
"""
_SENDER = """
[senders.mail]
channel = "email"
{from_}providers = ["smtp"]
sources = ["*"] # the applications that may use it
purposes = ["*"]
"""
_TEMPLATES = '\n[templates]\nfolder = "templates"\n'


@dataclass(frozen=True)
class SmtpServer:
    address: str
    """`host` or `host:port`."""
    from_: str
    username: str | None
    password: str | None


def check_free(folder: Path, *, for_compose: bool) -> None:
    if for_compose and os.path.lexists(folder):
        raise OncewardError("with --compose, name a new folder, such as `production`")
    _require_absent([folder / FILE_NAME])


async def first_files(
    folder: Path, server: SmtpServer | None, compose: Path | None
) -> dict[str, str]:
    """The text of each file, by its path within `folder`."""
    files = {"secrets/app-api-key": secrets.token_hex(32)}
    if compose:
        text = _HEAD + _FOR_COMPOSE + _SOURCE
    else:
        files["secrets/encryption-key"] = new_key()
        text = _HEAD + _FOR_DEV.format(host=HOST, port=free_port(_DEV_REDIS_PORT)) + _SOURCE
        text += _TEMPLATES if (folder / "templates").is_dir() else ""
    if server:
        text += await _smtp_tables(server, for_compose=compose is not None)
        if server.password:
            files["secrets/smtp-password"] = server.password.strip()
    files = {FILE_NAME: text} | files
    if not compose:
        return files | {"secrets/.gitignore": "*\n"}
    mounted = {f"settings/{name}": text for name, text in files.items()}
    return mounted | {".env": _compose_variables(folder, compose), ".gitignore": ".env\nsecrets/\n"}


def write_files(folder: Path, files: dict[str, str], *, for_compose: bool) -> None:
    """If any of them exists, none is written."""
    _require_absent([folder / name for name in files])
    folder.mkdir(mode=0o700, parents=True, exist_ok=not for_compose)
    for name, text in files.items():
        (path := folder / name).parent.mkdir(mode=0o700, exist_ok=True)
        with new_file(path, "utf-8") as file:
            file.write(text)
        # The containers' user must read what is mounted. The private folder above keeps others out.
        if name.startswith("settings/"):
            path.parent.chmod(0o755)
            path.chmod(0o644)


def _require_absent(paths: list[Path]) -> None:
    if taken := next(filter(os.path.lexists, paths), None):
        raise OncewardError(f"{taken} exists already, so nothing was written")


async def _smtp_tables(server: SmtpServer, *, for_compose: bool) -> str:
    host, port = _host_and_port(server.address)
    if for_compose and is_loopback(host):
        raise OncewardError(f"--smtp: in a container, {host} is the container itself")
    keys: dict[str, Any] = {"kind": "smtp", "host": host}
    keys |= {"port": port} if port else {}
    keys |= {"tls": "implicit"} if port == _IMPLICIT_TLS_PORT else {}
    if server.username:
        if not (server.password or "").strip():
            raise OncewardError("the password is empty")
        keys["username"] = server.username
    text = f"\n[providers.smtp]\n{_lines(keys)}"
    text += 'password = "${file:secrets/smtp-password}"\n' if server.username else ""
    text += _SENDER.format(from_=_lines({"from": server.from_}))
    await LoadedSettings(validate(tomllib.loads(text))).close()  # raises what a worker would
    return text


def _host_and_port(address: str) -> tuple[str, int | None]:
    found = re.fullmatch(r"(?:([\w.-]+)|\[([\da-fA-F:.]+)\])(?::([1-9]\d{0,4}))?", address.strip())
    if not found or (found[1] or "").isdigit():  # a port alone would pass for a host
        raise OncewardError("--smtp: must be a host, or a host and a port: smtp.bank.example:587")
    return found[1] or found[2], int(found[3]) if found[3] else None


def _lines(keys: dict[str, Any]) -> str:
    """As TOML, with nothing that would be read as a reference to a secret."""
    return tomli_w.dumps(keys).replace("${", "$${")


def _compose_variables(folder: Path, compose: Path) -> str:
    paths = {"COMPOSE_FILE": compose.resolve(), "ONCEWARD_SETTINGS": folder.resolve() / "settings"}
    for path in paths.values():
        if re.search(r"[':\\\n]", str(path)):
            raise OncewardError(f"Compose cannot take {path}: it has a quote, colon or backslash")
    variables = paths | {
        # A project's volumes are its own, so a trial's data never reaches production.
        "COMPOSE_PROJECT_NAME": f"onceward-{secrets.token_hex(3)}",
        "POSTGRES_PASSWORD": secrets.token_hex(24),
        "DATABASE_PASSWORD": secrets.token_hex(24),
        "REDIS_PASSWORD": secrets.token_hex(24),
        "ONCEWARD_KEY": new_key(),
    }
    return "".join(f"{name}='{value}'\n" for name, value in variables.items())
