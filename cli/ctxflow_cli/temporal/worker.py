"""A worker: it runs rows on the ordinary engine."""

import asyncio
import json
import signal
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.batches.runner import run_here
from ctxflow_cli.temporal import protocol

_DRAIN_SECONDS = 30
_ERROR_CHARACTERS = 10_000


class _Rows:
    def __init__(self, flow: "ctxflow.Flow", allow: Sequence[str]) -> None:
        self._flow = flow
        self._allow = allow
        self._batch = lru_cache(maxsize=8)(self._new_batch)

    def _new_batch(self, _name: str, options: str) -> "ctxflow.Batch":
        """What tools may do is the worker's to say."""
        return ctxflow.Batch(self._flow, allow=self._allow, **json.loads(options))

    @activity.defn(name=protocol.ACTIVITY)
    async def run(self, text: str) -> str:
        order = json.loads(text)
        if order["hash"] != self._flow.hash:
            message = (
                f"a worker has another version of the flow `{self._flow.name}` (hash "
                f"{self._flow.hash}, not {order['hash']}); give all the same files, and restart it"
            )
            raise ApplicationError(message, type=protocol.REFUSED, non_retryable=True)
        beating = asyncio.create_task(_beat())
        try:
            batch = self._batch(order["batch"], json.dumps(order["options"]))
            ended = await run_here(batch, order["inputs"], order["run_id"])
        finally:
            beating.cancel()
        if ended["error"]:  # As a failure, so that the same workflow's id may be used again.
            details = json.dumps(
                ended | {"output": None, "error": ended["error"][:_ERROR_CHARACTERS]}
            )
            raise ApplicationError(
                "the row failed", details, type=protocol.FAILED, non_retryable=True
            )
        whole = json.dumps(ended)
        is_small = len(whole) <= protocol.PAYLOAD_CHARACTERS
        return whole if is_small else json.dumps({k: v for k, v in ended.items() if k != "output"})


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(protocol.HEARTBEAT_SECONDS)


async def work(
    flows: Sequence["ctxflow.Flow"],
    address: str,
    queue: str,
    concurrency: int,
    allow: Sequence[str],
) -> None:
    """Until SIGTERM or Ctrl-C. Rows that are not done soon after pass to other workers."""
    client, stopped = await protocol.connect(address), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    workers = [
        Worker(
            client,
            task_queue=protocol.queue_of(flow, queue),
            workflows=[protocol.RowWorkflow],
            activities=[_Rows(flow, allow).run],
            max_concurrent_activities=concurrency,
            graceful_shutdown_timeout=timedelta(seconds=_DRAIN_SECONDS),
        )
        for flow in flows
    ]

    async def until_stopped(worker: Worker, flow: "ctxflow.Flow") -> None:
        async with worker:
            streams.say(f"working on {flow.name}, hash {flow.hash}")
            await stopped.wait()

    await asyncio.gather(*map(until_stopped, workers, flows))
