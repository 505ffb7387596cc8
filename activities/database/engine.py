"""Opens SQLite or PostgreSQL so that the same queries are safe on both."""

import re
import select
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DisconnectionError

from activities.database.threads import note_connection

CONNECTIONS = 6
WRITES = "onceward_writes"
"""An execution option: this connection's transactions will write."""
_SQLITE_WAIT_SECONDS = 30
_POSTGRESQL = ("postgresql", "postgres")
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "application_name": "onceward",
    "client_encoding": "utf8",
}
_SQLITE_URL = re.compile(r"sqlite(?:\+\w+)?:///(.+)", re.DOTALL)
# A password runs to the last @ before the options, whatever it contains.
_PASSWORD = re.compile(
    r"[\w+]+://[^:/?]*:((?:(?![?&](?:user|password|passfile|host|ssl\w+|application_name)=).)*)@",
    re.DOTALL,
)
_READ_ONLY = "25006"


def read_url(url: str) -> URL:
    """Raises a `ValueError` that does not quote it."""
    if (found := _SQLITE_URL.fullmatch(url)) and found[1] != ":memory:":
        return URL.create("sqlite", database=unquote(found[1]))
    if found := _PASSWORD.match(url):
        url = url[: found.start(1)] + quote(found[1], safe="%") + url[found.end(1) :]
    place, mark, options = url.partition("?")
    try:
        parsed = make_url(place + mark + options.replace("@", "%40"))
    except ArgumentError, ValueError:
        parsed = None
    if parsed and parsed.get_backend_name() in _POSTGRESQL:
        query: dict[str, Any] = _POSTGRESQL_DEFAULTS | dict(parsed.query)
        password = query.pop("password", parsed.password)  # a printed URL hides only this one
        return parsed.set(drivername="postgresql+psycopg", password=password, query=query)
    raise ValueError('must be like "postgresql://user:password@host/name" or "sqlite:///file.db"')


def sqlite_file(url: URL) -> Path | None:
    return Path(url.database) if url.drivername == "sqlite" and url.database else None


def open_engine(url: URL) -> Engine:
    """It connects when first used, and never creates a SQLite file."""
    options: dict[str, Any] = {"pool_size": CONNECTIONS, "hide_parameters": True}
    if file := sqlite_file(url):
        engine = create_engine(
            url.set(database=file.absolute().as_uri(), query={"mode": "rw", "uri": "true"}),
            connect_args={"timeout": _SQLITE_WAIT_SECONDS},
            **options,
        )
        event.listen(engine, "connect", _set_up_sqlite)
        event.listen(engine, "begin", _begin_on_sqlite)
    else:
        # Behind PgBouncer, the next transaction may get a server that lacks a prepared statement.
        engine = create_engine(url, connect_args={"prepare_threshold": None}, **options)
        event.listen(engine, "checkout", _replace_if_closed)
        event.listen(engine, "handle_error", _reconnect_if_read_only)
    event.listen(engine, "connect", lambda one, _: note_connection(one), insert=True)
    event.listen(engine, "checkout", lambda one, *_: note_connection(one))
    event.listen(engine, "checkin", lambda *_: note_connection(None))
    return engine


def insert_into(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that can say what to do on a conflict."""
    is_sqlite = connection.dialect.name == "sqlite"
    return sqlite.insert(table) if is_sqlite else postgresql.insert(table)


def _replace_if_closed(connection: Any, *_: object) -> None:
    """A server writes to an idle connection only to close it. Looking costs no round trip."""
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    if poll.poll(0):
        raise DisconnectionError


def _reconnect_if_read_only(context: ExceptionContext) -> None:
    """After a failover, open connections can still lead to the old primary."""
    if getattr(context.original_exception, "sqlstate", None) == _READ_ONLY:
        context.is_disconnect = True


def _set_up_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # `_begin_on_sqlite` starts the transactions
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")  # or erased rows would stay in the file
    connection.execute("PRAGMA journal_size_limit = 67108864")  # or the log would never shrink


def _begin_on_sqlite(connection: Connection) -> None:
    # A transaction that reads first would fail at its first write, and not wait for the lock.
    if connection.get_execution_options().get(WRITES):
        connection.exec_driver_sql("BEGIN IMMEDIATE")
