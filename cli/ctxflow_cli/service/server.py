"""Serves the application until SIGTERM or Ctrl-C, and then lets its runs finish."""

import asyncio
import gc
import signal
import socket
import threading
import time
import webbrowser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import uvicorn
from fastapi import FastAPI

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.background_index import start_indexing
from ctxflow_cli.option_values import model_overrides_for
from ctxflow_cli.service.access import ANONYMOUS
from ctxflow_cli.service.readiness import Readiness
from ctxflow_cli.service.remote_cancel import follow_cancels
from ctxflow_cli.service.state import Service
from ctxflow_cli.service.writer_threads import writing

_EXPIRY_INTERVAL_SECONDS = 30
_TOKENS_INTERVAL_SECONDS = 0.5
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
    # Accepted connections inherit this option.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Handle the signals here, since uvicorn would re-raise them before the runs had ended."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        yield

    def _stop(self, *_: object) -> None:
        """Shut down gracefully at the first signal, and at once at the second."""
        self.force_exit, self.should_exit = self.should_exit, True


async def serve(
    app: FastAPI, service: Service, listener: socket.socket, drain: int, *, opens_page: bool
) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=drain + 3,  # Clients need time to receive their results.
    )
    await _load_models(service)
    gc.collect()
    gc.freeze()
    gc.set_threshold(5000, 5, 5)  # Collect often, since ended runs leave reference cycles.
    for flow in service.flows.by_name.values():
        start_indexing(flow)
    server, reloads = _Server(config), service.metrics.reloads
    background_tasks = [
        asyncio.create_task(service.flows.watch(lambda *labels: reloads.labels(*labels).inc())),
        asyncio.create_task(_expire_idle(service, app.state.readiness)),
        asyncio.create_task(_watch_tokens(service)),
        asyncio.create_task(follow_cancels(service.runs)),
        asyncio.create_task(service.waiting.follow_time_limits()),
    ]
    host, port = listener.getsockname()[:2]
    address = _address(host, port)
    streams.write_message(
        f"serving {', '.join(service.flows.by_name)} at {address}; "
        f"open that in a browser, or see {address}/docs"
    )
    if opens_page:
        own = _address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)
        threading.Thread(target=_open_page, args=[own], daemon=True).start()
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.should_exit or serving.done()):
        await asyncio.wait([serving], timeout=0.1)
    for task in background_tasks:
        task.cancel()
    deadline = time.monotonic() + drain
    while service.runs.are_running and time.monotonic() < deadline and not server.force_exit:
        await asyncio.sleep(0.05)
    await service.runs.cancel()
    await serving
    await service.runs.cancel()
    await service.usage.save()


def _address(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _open_page(address: str) -> None:
    if not webbrowser.open(f"{address}/"):
        streams.write_message("note: no browser could be started here")


async def _watch_tokens(service: Service) -> None:
    while True:
        await asyncio.sleep(_TOKENS_INTERVAL_SECONDS)
        await asyncio.to_thread(service.tokens.refresh)


async def _load_models(service: Service) -> None:
    """Load each flow's models, so that the first request does not wait for them."""
    for flow in service.flows.by_name.values():
        with suppress(ctxflow.InputError):
            await flow.aprepare(
                model=model_overrides_for(flow, service.models), user=ANONYMOUS, session="warm-up"
            )


async def _expire_idle(service: Service, readiness: Readiness) -> None:
    while True:
        # Any use of the store starts its due work: expiry, and deletions that were interrupted.
        await readiness.is_ready()
        await asyncio.sleep(_EXPIRY_INTERVAL_SECONDS)
        await service.runs.close_idle()
        with suppress(ctxflow.StoreError):  # /readyz reports that, and this is tried again.
            await asyncio.to_thread(service.uploads.drop_expired)
            await service.usage.save()
            await writing(ctxflow.Blobs.drop_expired)
