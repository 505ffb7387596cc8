"""Compares ways of starting notifications on one Temporal server, in alternating rounds."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil


def in_turn[T](ways: Sequence[T], round_number: int) -> list[T]:
    """One round's order. Over as many rounds as there are ways, each has each place once.

    The server slows down while it fills, and a way leaves some work to the next. So with an even
    number of ways, each also follows each other once (a Williams design).
    """
    steps = ((place + 1) // 2 * (1 if place % 2 else -1) for place in range(len(ways)))
    return [ways[(round_number + step) % len(ways)] for step in steps]


class Meter:
    """Adds up one way's rounds."""

    def __init__(self, processes: dict[str, psutil.Process]) -> None:
        self._processes = processes
        self._cpu_seconds: Counter[str] = Counter()
        self._starts = 0
        self.rates: list[float] = []

    @contextmanager
    def round(self, starts: int) -> Iterator[None]:
        self._cpu_seconds.subtract(self._cpu_so_far())
        began = time.perf_counter()
        yield
        self.rates.append(starts / (time.perf_counter() - began))
        self._cpu_seconds.update(self._cpu_so_far())
        self._starts += starts

    @property
    def cpu_ms(self) -> float:
        """For each start, in all the processes together."""
        return 1000 * self._cpu_seconds.total() / self._starts

    def describe_cpu(self) -> str:
        each = (f"{part} {1000 * s / self._starts:.2f}" for part, s in self._cpu_seconds.items())
        return f"ms of CPU each: {', '.join(each)}"

    def _cpu_so_far(self) -> dict[str, float]:
        return {part: sum(one.cpu_times()[:2]) for part, one in self._processes.items()}
