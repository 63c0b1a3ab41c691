"""A PostgreSQL connection that gives up on a server which has stopped answering.

Neither `statement_timeout` nor TCP's timeouts notice a frozen server whose host is still up.
"""

import time
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen

T = TypeVar("T")

SILENCE_SECONDS = 35.0  # This must be longer than a statement's wait for a lock.


class NoAnswer(psycopg.OperationalError):
    """The server was silent for too long, and the connection has been closed."""


class DeadlineConnection(psycopg.Connection[Any]):
    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        """Run one exchange with the server. psycopg sends every query through this method."""
        try:
            return super().wait(_until_silent(gen), *arguments, **options)
        except NoAnswer:
            self.pgconn.finish()
            raise


def _until_silent(exchange: PQGen[T]) -> PQGen[T]:
    """Relay an exchange. psycopg resumes it at intervals, with 0 if the socket is not ready."""
    heard_at = time.monotonic()
    try:
        wanted = next(exchange)
        while True:
            if ready := (yield wanted):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > SILENCE_SECONDS:
                raise NoAnswer(f"it has not answered for {SILENCE_SECONDS:.0f}s")
            wanted = exchange.send(ready)
    except StopIteration as end:
        result: T = end.value
        return result
