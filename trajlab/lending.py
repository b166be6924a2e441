"""How a stage that runs inside a worker gets help with its maps from the workers that have no stage.

The stage offers each batch to the main process through a pipe. If no worker is spare, it does the batch itself.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from trajlab.roots import ROOT
from trajlab.shipping import run_batch

if TYPE_CHECKING:
    from concurrent.futures import Future
    from multiprocessing.connection import Connection


def answer_offers(pipe: Connection, lend: Callable[[bytes, bytes], Future[bytes] | None]) -> None:
    """Serve one pipe in the main process, until its other end is closed. `lend` gives a batch to a spare worker."""
    lent: dict[int, Future[bytes]] = {}
    tickets = count()
    with pipe, suppress(EOFError, OSError):  # The workers have ended.
        while True:
            message = pipe.recv()
            if isinstance(message, int):
                future = lent.pop(message)
                pipe.send(future.exception() or future.result())
            elif accepted := lend(*message):
                ticket = next(tickets)
                lent[ticket] = accepted
                pipe.send(ticket)
            else:
                pipe.send(None)


class Neighbours:
    """The crew of a stage that runs inside a worker: that worker itself, and any that are spare."""

    def __init__(self, size: int, pipe: Connection) -> None:
        self.size = size
        self._pipe = pipe

    def submit(self, task: bytes, items: bytes) -> int | bytes:
        """Return the ticket of a batch that a neighbour has taken, or else the batch's results."""
        self._pipe.send((task, items))
        ticket: int | None = self._pipe.recv()
        return run_batch(str(ROOT), task, items) if ticket is None else ticket

    def result(self, future: int | bytes) -> bytes:
        if isinstance(future, bytes):
            return future
        self._pipe.send(future)
        answer: bytes | BaseException = self._pipe.recv()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def close(self) -> None:
        """The pipe stays open for the worker's next stage."""
