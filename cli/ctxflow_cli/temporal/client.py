"""Hands a batch's rows to Temporal, and waits for each."""

import asyncio
import json
from hashlib import sha256
from typing import Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError

import ctxflow
from ctxflow_cli import streams
from ctxflow_cli.batches.formats import Record
from ctxflow_cli.batches.row_tracker import Job
from ctxflow_cli.batches.runner import outcome
from ctxflow_cli.temporal import protocol


class Sender:
    _client: Client

    def __init__(
        self, flow: "ctxflow.Flow", queue: str, batch: str, options: dict[str, Any]
    ) -> None:
        self._queue = protocol.queue_of(flow, queue)
        self._order = {"hash": flow.hash, "batch": batch, "options": options}

    async def connect(self, address: str) -> None:
        client = self._client = await protocol.connect(address)
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=self._queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        try:
            found = await client.workflow_service.describe_task_queue(request)
        except RPCError as error:
            raise ctxflow.InputError(f"Temporal refuses this client: {error}") from None
        if not found.pollers:
            streams.say(
                f"note: waiting for a worker; start `ctxflow worker FLOW --temporal {address}`"
            )

    async def perform(self, job: Job) -> Record:
        order = json.dumps(self._order | {"inputs": job.inputs, "run_id": job.run_id})
        if len(order) > protocol.PAYLOAD_CHARACTERS:
            return outcome("it is too large for Temporal; give its long text as a file input")
        try:
            name = f"ctxflow-{job.run_id}-{sha256(order.encode()).hexdigest()[:12]}"
            ended: Record = json.loads(await self._result(name, order))
        except WorkflowFailureError as error:
            return _failure(error)
        except RPCError as error:
            raise ctxflow.StoreError(f"Temporal failed ({error}); run the batch again") from None
        return ended if "output" in ended else await _with_output(ended)

    async def _result(self, workflow_id: str, order: str) -> str:
        """A row that an earlier command sent is joined, or its result taken."""
        try:
            return await self._client.execute_workflow(
                protocol.RowWorkflow.run,
                order,
                id=workflow_id,
                task_queue=self._queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
            )
        except WorkflowAlreadyStartedError:
            return str(await self._client.get_workflow_handle(workflow_id).result())


def _failure(error: BaseException) -> Record:
    while error.__cause__ and not isinstance(error, ApplicationError):
        error = error.__cause__
    if isinstance(error, ApplicationError) and error.type == protocol.REFUSED:
        raise ctxflow.InputError(error.message)
    if isinstance(error, ApplicationError) and error.type == protocol.FAILED:
        return dict(json.loads(error.details[0]))
    return outcome(f"no worker could finish it: {error}")


async def _with_output(ended: Record) -> Record:
    try:
        record = await asyncio.to_thread(ctxflow.Runs().show, ended["run_id"], tokens=False)
    except ctxflow.InputError:
        problem = "its output is too large for Temporal; share the workers' CTXFLOW_STORE"
        return {"output": None, **ended, "error": problem}
    return {"output": record["output"], **ended}
