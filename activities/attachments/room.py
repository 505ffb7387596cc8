"""Bounds the bytes of files that a worker has in memory at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

_MOST_WAITING = 100
"""For each priority. A waiter holds an activity slot, which messages without files need too."""


class NoRoom(Exception):
    pass


@dataclass(eq=False)
class _Ticket:
    size: int
    rank: int
    let_in: asyncio.Event


class Room:
    """The most urgent go in first, and among equals the first to come."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: list[_Ticket] = []

    def require_place_in_line(self, rank: int) -> None:
        if sum(ticket.rank == rank for ticket in self._waiting) >= _MOST_WAITING:
            raise NoRoom

    @asynccontextmanager
    async def taken(self, size: int, rank: int, patience: float) -> AsyncIterator[None]:
        """Raises `NoRoom` if the line is too long, or after `patience` seconds in it."""
        self.require_place_in_line(rank)
        self._waiting.append(ticket := _Ticket(size, rank, asyncio.Event()))
        self._waiting.sort(key=lambda one: one.rank)
        self._let_in()
        try:
            try:
                await asyncio.wait_for(ticket.let_in.wait(), patience)
            except TimeoutError:
                raise NoRoom from None
            yield
        finally:
            if ticket.let_in.is_set():
                self._free += size
            else:
                self._waiting.remove(ticket)
            self._let_in()

    def _let_in(self) -> None:
        while self._waiting and self._waiting[0].size <= self._free:
            ticket = self._waiting.pop(0)
            self._free -= ticket.size
            ticket.let_in.set()
