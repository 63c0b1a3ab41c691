"""Runs the application until it is told to stop, and then lets its runs end."""

import asyncio
import gc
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
from ctxflow_cli.service.state import Service, picks_for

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
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own would raise the signal again before the runs had ended."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        yield

    def _stop(self, *_: object) -> None:
        self.force_exit, self.should_exit = self.should_exit, True


async def serve(app: FastAPI, service: Service, listener: socket.socket, drain: int) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=drain + 3,  # So that clients hear how their runs ended.
    )
    await _load_models(service)
    gc.collect()
    gc.freeze()
    gc.set_threshold(5000, 5, 5)  # Ended runs hold cycles, which must not pile up.
    server, reloads = _Server(config), service.metrics.reloads
    chores = [
        asyncio.create_task(service.flows.watch(lambda *labels: reloads.labels(*labels).inc())),
        asyncio.create_task(_tidy(service)),
    ]
    host, port = listener.getsockname()[:2]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    streams.say(f"serving {', '.join(service.flows.by_name)} at {address}; see {address}/docs")
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.should_exit or serving.done()):
        await asyncio.wait([serving], timeout=0.1)
    for chore in chores:
        chore.cancel()
    deadline = time.monotonic() + drain
    while service.runs.are_running and time.monotonic() < deadline and not server.force_exit:
        await asyncio.sleep(0.05)
    await service.runs.cancel()
    await serving
    await service.runs.cancel()


async def _load_models(service: Service) -> None:
    """So that the first request does not wait for them."""
    for flow in service.flows.by_name.values():
        with suppress(ctxflow.InputError):
            await flow.aprepare(
                model=picks_for(flow, service.models), user=ANONYMOUS, session="warm-up"
            )


async def _tidy(service: Service) -> None:
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        await service.runs.close_idle()
        service.uploads.drop()
