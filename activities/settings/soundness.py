"""Tells a settings file that is wrong from one whose secrets this process merely lacks."""

from contextlib import suppress
from pathlib import Path

from activities.settings.file import MissingSecret, find_settings, load_settings
from activities.settings.loaded import LoadedSettings
from activities.settings.model import Settings


def require_sound_settings(config: Path | None) -> None:
    """Raises `BadSettings` for every fault that can be seen without the missing secrets."""
    if (path := find_settings(config)) is None:
        return
    readable = []
    for table in Settings.model_fields:
        with suppress(MissingSecret):
            load_settings(path, [table])
            readable.append(table)
    if "providers" in readable:  # other tables refer to them
        LoadedSettings(load_settings(path, readable))
