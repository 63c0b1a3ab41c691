"""Runs the application until it is told to stop, and then lets its runs end."""

import asyncio
import signal
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import uvicorn
from fastapi import FastAPI

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.service.access import ANONYMOUS
from ctxflow_cli.service.state import Service

_TIDY_SECONDS = 30
_THREADS = 32


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = error.strerror or error
        raise ctxflow.InputError(
            f"cannot listen on {host}:{port} ({reason}); see --host and --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit that.
    return listener


class _Server(uvicorn.Server):
    stopped_at = 0.0

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own would raise the signal again before the runs had ended."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        yield

    def _stop(self, *_: object) -> None:
        self.force_exit, self.should_exit = self.should_exit, True
        self.stopped_at = self.stopped_at or time.monotonic()


async def serve(app: FastAPI, service: Service, listener: socket.socket, drain: int) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=drain,
    )
    await _load_models(service)
    server, reloads = _Server(config), service.metrics.reloads
    chores = [
        asyncio.create_task(service.flows.watch(lambda *labels: reloads.labels(*labels).inc())),
        asyncio.create_task(_tidy(service)),
    ]
    host, port = listener.getsockname()[:2]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    streams.say(f"serving {', '.join(service.flows.by_name)} at {address}; see {address}/docs")
    await server.serve([listener])
    for chore in chores:
        chore.cancel()
    left = server.stopped_at + drain - time.monotonic()
    draining = asyncio.create_task(service.runs.drain(left))
    while not (draining.done() or server.force_exit):
        await asyncio.wait([draining], timeout=0.1)
    await service.runs.drain(0)


async def _load_models(service: Service) -> None:
    """So that the first request does not wait for them."""
    for flow in service.flows.by_name.values():
        own = {alias: name for alias, name in service.models.items() if alias in flow.models()}
        with suppress(ctxflow.InputError):
            await flow.aprepare(model=own, user=ANONYMOUS, session="warm-up")


async def _tidy(service: Service) -> None:
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        await service.runs.close_idle()
        service.uploads.drop()
