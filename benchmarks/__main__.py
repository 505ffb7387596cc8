"""`python -m benchmarks [NAME [VALUE ...] [OPTION=VALUE ...]]`, as its function takes them."""

import logging
import sys

import uvloop

from benchmarks import latency, rate_limit, records, sizing, throughput
from benchmarks.campaign import peers, run
from workers.runtime.logs import start_logging

BENCHMARKS = {
    "throughput": throughput.main,
    "codes": latency.codes_behind_bulk,
    "poison": latency.codes_behind_poison,
    "hang": latency.codes_beside_a_hang,
    "rate-limit": rate_limit.codes_during_bulk,
    "interfaces": latency.interfaces,
    "sizing": sizing.per_notification,
    "memory": sizing.open_workflows,
    "held": sizing.held,
    "records": records.main,
    "campaign": run.main,
    "peer-faults": peers.main,
}


def _value(word):
    return int(word) if word.isdigit() else word


name, *arguments = sys.argv[1:] or ["throughput"]
if name not in BENCHMARKS:
    sys.exit(f"Choose one of: {', '.join(BENCHMARKS)}")
start_logging(logging.ERROR)
values = [_value(word) for word in arguments if "=" not in word]
options = dict(word.split("=", 1) for word in arguments if "=" in word)
uvloop.run(BENCHMARKS[name](*values, **{key: _value(word) for key, word in options.items()}))
