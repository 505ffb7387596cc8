"""Erasing goes by a run's request, not by search attributes that were copied from another run."""

from temporalio.common import SearchAttributePair, TypedSearchAttributes

from onceward import visibility
from tests.support.runs import start_plainly
from tests.support.world import eventually, id_of
from workers.operations.erasure.runs import Person, RunFinder


async def test_a_copy_that_no_worker_has_seen_belongs_to_its_own_customer(world):
    await world.prepare()
    copied = TypedSearchAttributes([SearchAttributePair(visibility.CUSTOMER, "old")])
    await start_plainly(world, request := world.request(customer="new"), search_attributes=copied)
    await eventually(lambda: world.count("OncewardCustomer = 'old'"))
    for customer, expected in (("old", []), ("new", [id_of(request)])):
        person = await Person.of(world.client, world.database, customer, None)
        runs = await RunFinder(world.client, world.database, person).new_runs()
        assert [run.workflow_id for run in runs] == expected
