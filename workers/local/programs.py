"""Finds the servers on PATH, or installs conda-forge's builds into the user's cache."""

import fcntl
import shutil
import sys
from pathlib import Path

from platformdirs import user_cache_path

from onceward.errors import OncewardError

_PACKAGES = {
    "temporal": "temporalio-cli >=1.7",
    "redis-server": "redis-server >=7.2",
    "postgres": "postgresql >=16",
    "mailpit": "mailpit",
    "docker-compose": "docker-compose",
    "node": "nodejs >=26",
}


async def program(name: str) -> Path:
    if found := shutil.which(name):
        return Path(found)
    cache = user_cache_path("onceward", ensure_exists=True)
    prefix = cache / name
    installed = prefix / "installed"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists():
            await _install(name, prefix)
            installed.touch()
    return prefix / "bin" / name


async def _install(name: str, prefix: Path) -> None:
    import rattler  # slow to import, and seldom needed

    print(f"Installing {name} from conda-forge into {prefix}", file=sys.stderr)
    try:
        records = await rattler.solve(
            ["conda-forge"], [_PACKAGES[name]], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, prefix.parent / "packages", show_progress=False)
    except Exception as error:
        raise OncewardError(
            f"could not install {name} ({error}). Install it yourself and put it on PATH"
        ) from None
