"""What a batch and its workers agree on. Each row is a workflow of one activity, so no history
grows with the batch. Payloads are JSON text, which Temporal's converters leave alone."""

from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig

import ctxflow

ACTIVITY = "ctxflow-run-row"
FAILED = "RowFailed"
REFUSED = "FlowRefused"
HEARTBEAT_SECONDS = 2
# Temporal refuses a payload of over 2 MB, and escapes this text again.
PAYLOAD_CHARACTERS = 900_000


def queue_of(flow: "ctxflow.Flow", prefix: str) -> str:
    return f"{prefix}.{flow.name}"


async def connect(address: str) -> Client:
    """TLS, a key and a namespace come from Temporal's own TEMPORAL_* variables and profiles."""
    try:
        return await Client.connect(
            **ClientConfig.load_client_connect_config() | {"target_host": address}
        )
    except (RuntimeError, ValueError) as error:
        raise ctxflow.InputError(
            f"cannot reach Temporal at {address} ({str(error)[:200]}); give it as HOST:PORT"
        ) from None


@workflow.defn(name="ctxflow-row", sandboxed=False)
class RowWorkflow:
    @workflow.run
    async def run(self, order: str) -> str:
        """Only the loss of a worker is retried here. A row that kills every worker must end."""
        ended: str = await workflow.execute_activity(
            ACTIVITY,
            order,
            start_to_close_timeout=timedelta(days=1),
            heartbeat_timeout=timedelta(seconds=5 * HEARTBEAT_SECONDS),
            retry_policy=RetryPolicy(maximum_attempts=5),
        )
        return ended
