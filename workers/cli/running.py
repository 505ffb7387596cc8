"""What every command runs in: a Typer app, an event loop, and plain errors."""

import os
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec

import typer
import uvloop
from temporalio.service import RPCError

from activities.store.connection import UNAVAILABLE
from onceward import InvalidRequest, KeyConflict, OncewardError

P = ParamSpec("P")


def new_app(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, **options)


def async_command[**P](run: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Run on uvloop, and report an expected failure in a line rather than a traceback."""

    @wraps(run)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            uvloop.run(run(*args, **kwargs))
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            drop_output()
            raise typer.Exit(128 + signal.SIGPIPE) from None
        except Exception as error:
            if (message := _explained(error)) is None:
                raise
            print(f"error: {message}", file=sys.stderr)
            raise typer.Exit(1) from None

    return wrapper


def drop_output() -> None:
    """Once standard output has failed. Python would try it again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explained(error: Exception) -> str | None:
    if isinstance(error, ExceptionGroup):
        return _explained(error.exceptions[0])
    if isinstance(error, UnicodeEncodeError):
        return "an argument is not valid UTF-8"
    if isinstance(error, InvalidRequest | KeyConflict):
        return f"{type(error).__name__}: {error}"
    if isinstance(error, RPCError):
        return f"Temporal: {error}"
    if isinstance(error, UNAVAILABLE[0]):  # the rest of these are OSErrors, which anything raises
        return f"Redis: {error}"
    is_file_error = isinstance(error, OSError) and error.filename
    return str(error) if isinstance(error, OncewardError) or is_file_error else None


class DataclassCommand(ABC):
    """For commands that share many options, which they inherit as the fields of dataclasses.

    Typer reads the fields as options, and calls the class with their values. That runs `run`.
    """

    def __post_init__(self) -> None:
        async_command(self.run)()

    @abstractmethod
    async def run(self) -> None: ...
