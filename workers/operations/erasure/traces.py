"""Works out how Redis and the suppression list could know a person, and erases them."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from activities.database.connection import Database
from activities.database.data_key import DataKeys
from activities.database.opt_outs import ERASED, OptOuts
from activities.database.removal import Removal
from activities.privacy.sealing import unseal
from activities.providers.contract import UNREACHABLE
from activities.recipients.suppression_changes import SuppressionChanges
from activities.store.connection import Store
from activities.store.erasure import Traces
from onceward import Codec, OncewardError
from onceward.codec import unkeyed_hash
from workers.operations.erasure.runs import FoundRun, Person


async def erase_traces(
    store: Store, codec: Codec, person: Person, runs: Collection[FoundRun], *, apply: bool
) -> Counter[str]:
    """How much of each kind there is, or was."""
    addresses = _addresses(person, runs)
    hashes = {one for address in addresses for one in codec.keyed_hashes(address.encode())}
    hashes.update(*(run.hashes for run in runs))
    references = {run.reference for run in runs}
    traces = Traces(
        references=references,
        run_ids={run.first_run_id for run in runs},
        workflow_ids={run.workflow_id for run in runs if not run.was_refused},
        open_workflow_ids={run.workflow_id for run in runs if run.is_open},
        address_hashes=hashes,
        whole_address=person.customer is None,
        is_named_in=partial(_mentions, codec, addresses | references),
    )
    return await store.eraser.erase(traces, apply=apply)


async def erase_suppressions(
    store: Store,
    database: Database,
    codec: Codec,
    person: Person,
    runs: Collection[FoundRun],
    *,
    apply: bool,
) -> Counter[str]:
    """An opt-out stays, without its address. A bounce honours no wish of theirs, so it goes."""
    opt_outs, data_key = database.part(OptOuts), await database.part(DataKeys).open(codec)
    hashes = {data_key.hash_of(unkeyed_hash(one.encode())) for one in _addresses(person, runs)}
    if person.customer:  # records outlast the requests that Temporal holds
        hashes |= await database.part(Removal).address_hashes_of(person.customer)
    if apply:  # or one that waits in Redis would bring the address back
        await SuppressionChanges(store, database, codec).commit_waiting()
    found = await opt_outs.find(hashes)
    if apply:
        await opt_outs.erase(data_key, hashes)
    return Counter(
        "bounces" if entry.reason in UNREACHABLE else "addresses of opt-outs"
        for entry in found
        if entry.masked != ERASED or entry.reason in UNREACHABLE
    )


def _addresses(person: Person, runs: Collection[FoundRun]) -> set[str]:
    by_channel = {*person.addresses.items()}.union(*(run.addresses for run in runs))
    return {address for _, address in by_channel}


def _mentions(codec: Codec, clues: set[str], sealed: str) -> bool:
    with suppress(OncewardError):
        text = unseal(codec, sealed).lower()
        return any(
            re.search(rf"(?<![\w.+-]){re.escape(clue.lower())}(?![\w-]|\.\w)", text)
            for clue in clues
        )
    return False
