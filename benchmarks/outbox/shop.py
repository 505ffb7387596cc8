"""An application that writes an order and its mail in one transaction, and can be killed."""

import sys
import time
import uuid

import sqlalchemy as sa

from onceward.outbox.sqlalchemy import Outbox

metadata = sa.MetaData()
orders = sa.Table("orders", metadata, sa.Column("number", sa.Integer), sa.Column("email", sa.Text))
outbox = Outbox(metadata)


def new_mail(priority="normal"):
    key = uuid.uuid4().hex
    return {
        "source": "shop",
        "key": key,
        "purpose": "receipt",
        "priority": priority,
        "channel": "email",
        "to": f"{key}@example.com",
        "content": {"subject": "Your order", "text": "Thank you."},
    }


def main(url, transactions, seconds_each):
    engine = sa.create_engine(url)
    with engine.connect() as connection:
        last = connection.scalar(sa.select(sa.func.max(orders.c.number))) or 0
        print("the shop is running", flush=True)
        for number in range(last + 1, transactions + 1):
            # A new address for each try, so that a mail from a killed transaction would show.
            mail = new_mail()
            connection.execute(orders.insert(), {"number": number, "email": mail["to"]})
            outbox.add(connection, mail)
            time.sleep(seconds_each / 2)
            connection.rollback() if number % 10 == 5 else connection.commit()
            time.sleep(seconds_each / 2)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
