from tests.support.world import onceward


async def test_a_short_night_with_a_kill_and_a_flush_loses_and_repeats_nothing():
    night = (await onceward("demo", "--outage", "--size=60", "--seconds=6", "--json")).json
    assert night["submitted"] == night["repeated"] == night["received"] == 60
    assert night["calls_into_the_outage"] <= 60
    assert sum(night["states"].values()) == 60 + night["codes"]
    broken = [night["verdict"][name] for name in ("lost", "stale", "blind duplicates")]
    assert broken == [0, 0, 0]
