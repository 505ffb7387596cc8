import pytest

from activities.database.record_reader import RecordFilter
from onceward import Channel
from onceward.codec import new_key
from tests.support.outbox import Application
from workers.operations.erasure.runs import Person
from workers.relay.erasure import ErasedRows, erase_rows


@pytest.mark.databases
async def test_a_persons_waiting_and_set_aside_rows_go_and_all_others_stay(database_url):
    app = Application(database_url, keys := {"k1": new_key()})
    text = {"source": "a", "key": "k", "purpose": "b", "channel": "sms", "to": "+12025550142"}
    text |= {"content": {"text": "1"}}
    app.add(*(text | {"customer": f"c{n % 2}"} for n in range(30)))
    app.sql("UPDATE onceward_outbox SET cause = 'sender: is not known' WHERE id < 10")
    app.insert(request='{"customer": "c1"}')
    app.insert(request="{")
    app.add(text, keys={"k2": new_key()})

    for apply, left in ((False, 33), (True, 17)):
        erased = await erase_rows(
            database_url, keys, lambda request: request["customer"] == "c1", apply=apply
        )
        assert (erased, app.count()) == (ErasedRows(found=16, unread=2), left)
    assert app.count("id <= 30 AND id = id / 2 * 2") == 0


def test_a_row_belongs_to_an_address_if_it_or_its_fallback_goes_there():
    person = Person("", RecordFilter(), addresses={Channel.SMS: "+12025550142"})
    theirs, other = {"to": "+1 202 555 0142"}, {"to": "zoe@example.com"}
    rows = [theirs, other | {"fallback": theirs}, other | {"fallback": other}, {"fallback": 1}]
    assert list(map(person.is_named_in, rows)) == [True, True, False, False]
