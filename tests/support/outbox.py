"""An application's database with an outbox in it."""

import sqlalchemy as sa

from activities.database.engine import read_url
from onceward.outbox.sqlalchemy import Outbox


class Application:
    def __init__(self, url, keys=None):
        self.url, self.engine = url, sa.create_engine(read_url(url), poolclass=sa.NullPool)
        self.outbox = Outbox(metadata := sa.MetaData(), keys=keys)
        metadata.create_all(self.engine)

    def add(self, *requests, keys=None):
        outbox = self.outbox if keys is None else Outbox(sa.MetaData(), keys=keys)
        with self.engine.begin() as connection:
            for request in requests:
                outbox.add(connection, request)

    def insert(self, **columns):
        with self.engine.begin() as connection:
            connection.execute(self.outbox.table.insert(), columns)

    def sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    def count(self, condition="true"):
        return self.sql(f"SELECT count(*) FROM onceward_outbox WHERE {condition}")[0][0]
