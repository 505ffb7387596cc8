"""Finds and reads `onceward.toml`. An error names the key and never quotes its value."""

import os
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pydantic import ValidationError

from activities.settings.loaded import BadSettings
from activities.settings.model import SQLITE_FILE, Settings
from onceward.client import temporal_options
from onceward.fields import problems
from onceward.keys import configured_keys, dev_keys

FILE_NAME = "onceward.toml"
DEV_FOLDER = Path(".onceward")
_SQLITE = "sqlite:///"
_REFERENCE = re.compile(r"\$(\$?)\{([^}]*)\}")


def find_settings(given: Path | None) -> Path | None:
    """`--config` or `ONCEWARD_CONFIG`, then this folder, then what `onceward dev` wrote here."""
    return given or next((p for p in (Path(FILE_NAME), DEV_FOLDER / FILE_NAME) if p.exists()), None)


def require_settings(given: Path | None) -> Path:
    if path := find_settings(given):
        return path
    raise BadSettings(f"there is no {FILE_NAME} here. Name one with --config or ONCEWARD_CONFIG")


def read_tables(path: Path, only: Collection[str] | None = None) -> dict[str, Any]:
    """The file with its references filled in. `only` spares an operator the providers' secrets."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadSettings(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSettings(f"{path} is not UTF-8; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadSettings(f"{path} is not valid TOML: {error}") from None
    tables = {
        name: _expand(table, name, path.parent)
        for name, table in tables.items()
        # An unknown table is kept, so that a misspelt [encryption] is never passed over.
        if only is None or name in only or name not in Settings.model_fields
    }
    templates = tables.get("templates")
    if isinstance(templates, dict) and isinstance(templates.get("folder"), str):
        templates["folder"] = str(path.parent / templates["folder"])
    if only is None or "database" in only:
        _put_sqlite_file_beside(path, tables.setdefault("database", {}))
    return tables


def _put_sqlite_file_beside(path: Path, database: Any) -> None:
    """A relative name must not depend on where a command is run."""
    if isinstance(database, dict):
        url = str(database.get("url", _SQLITE + SQLITE_FILE)).strip()
        if url.startswith(_SQLITE) and (name := url.removeprefix(_SQLITE)) not in ("", ":memory:"):
            database["url"] = _SQLITE + quote(str(path.absolute().parent / unquote(name)))


def validate(tables: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(tables)
    except ValidationError as error:
        found = (f"{key}: {problem}" for key, problem in problems(error))
        raise BadSettings("\n".join(found).replace("a known field", "a known key")) from None


def load_settings(path: Path | None, only: Collection[str] | None = None) -> Settings:
    tables = read_tables(path, only) if path else {}
    if "encryption" not in tables and (only is None or "encryption" in only):
        tables |= _encryption_of_dev()
    return validate(tables)


def _encryption_of_dev() -> dict[str, Any]:
    """`onceward dev` adds a key to settings that have none, so commands that talk to it do too."""
    keys = dev_keys(temporal_options()["target_host"])
    return {"encryption": {"keys": keys}} if keys and configured_keys() is None else {}


def _expand(value: Any, key: str, folder: Path) -> Any:
    if isinstance(value, dict):
        return {name: _expand(item, f"{key}.{name}", folder) for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, key, folder) for item in value]
    if isinstance(value, str):
        return _REFERENCE.sub(
            lambda found: found[0][1:] if found[1] else _look_up(found[2], key, folder), value
        )
    return value


def _look_up(name: str, key: str, folder: Path) -> str:
    if name.startswith("file:"):
        path = folder / name.removeprefix("file:")
        try:
            return path.read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeDecodeError) as error:
            raise BadSettings(f"{key}: cannot read {path} ({type(error).__name__})") from None
    if name not in os.environ:
        raise BadSettings(f"{key}: the environment variable {name} is not set")
    return os.environ[name].strip()
