from benchmarks.outbox import faults


async def test_each_committed_mail_is_sent_once_despite_kills_and_an_outage():
    tally = await faults.run("postgresql", transactions=50, kills=1, outage=2, seed=1)
    assert tally == faults.Tally(
        committed=45,
        lost=0,
        repeated=0,
        uncommitted_but_sent=0,
        rows_left=0,
        kills={"shop": 1, "relay": 1},
    )
