"""An outbox's metrics. Every relay of one outbox reports the same values."""

from collections.abc import Iterator
from datetime import UTC, datetime

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from activities.database.outbox import Backlog
from onceward import Priority


class OutboxGauges(Collector):
    def __init__(self, name: str) -> None:
        self._name = name
        self.backlog: Backlog | None = None
        """None while the outbox cannot be read."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        backlog, now = self.backlog, datetime.now(UTC)
        yield self._gauge("up", "Whether the outbox could be read", backlog is not None)
        if backlog is None:
            return
        yield self._gauge("set_aside", "Rows that wait for an operator", backlog.set_aside)
        yield self._gauge("missing_key", "Rows under a key that we lack", backlog.missing_key)
        labels = ["outbox", "priority"]
        rows = GaugeMetricFamily("onceward_outbox_rows", "Rows not yet started", labels=labels)
        ages = GaugeMetricFamily(
            "onceward_outbox_oldest_age_seconds", "Age of the oldest of them", labels=labels
        )
        for priority in Priority:
            age = (now - backlog.oldest.get(priority, now)).total_seconds()
            rows.add_metric([self._name, priority], backlog.waiting.get(priority, 0))
            ages.add_metric([self._name, priority], max(age, 0))
        yield from (rows, ages)

    def _gauge(self, name: str, meaning: str, value: float) -> GaugeMetricFamily:
        gauge = GaugeMetricFamily(f"onceward_outbox_{name}", meaning, labels=["outbox"])
        gauge.add_metric([self._name], value)
        return gauge
