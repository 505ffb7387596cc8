"""A throwaway database for the shop."""

from contextlib import AsyncExitStack, asynccontextmanager
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from activities.database.engine import read_url
from benchmarks.outbox import shop
from tests.support.postgresql import postgresql_server
from workers.local.servers import python_process


@asynccontextmanager
async def shop_database(kind):
    """Yields an engine. `kind` is sqlite or postgresql."""
    async with AsyncExitStack() as exits:
        if kind == "postgresql":
            url = (await exits.enter_async_context(postgresql_server())).url()
        else:
            url = f"sqlite:///{exits.enter_context(TemporaryDirectory())}/shop.db"
        engine = sa.create_engine(read_url(url))
        exits.callback(engine.dispose)
        if kind != "postgresql":
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        shop.metadata.create_all(engine)
        yield engine


def rows_left(engine, *conditions):
    with engine.connect() as connection:
        count = sa.select(sa.func.count()).select_from(shop.outbox.table)
        return connection.scalar(count.where(*conditions))


def relay_process(stack, engine, name="relay"):
    arguments = ["workers.cli", "relay", "--outbox", engine.url]
    return python_process(arguments, stack.folder / f"{name}.log", stack.env)
