"""The Temporal names, limits and workflow that a batch and its workers share.

Each row is a workflow of one activity, so no workflow's history grows with the batch. Payloads are
JSON text, which Temporal's converters pass on unchanged.
"""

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
# Temporal refuses a payload of over 2 MB, and its own escaping makes our JSON text longer.
MAX_PAYLOAD_CHARACTERS = 900_000


def queue_of(flow: "ctxflow.Flow", prefix: str) -> str:
    return f"{prefix}.{flow.name}"


async def connect(address: str) -> Client:
    """Connect to Temporal.

    TLS, key and namespace come from its TEMPORAL_* variables and profiles.
    """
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
    async def run(self, payload: str) -> str:
        """Run one row on a worker.

        Only the loss of a worker is retried here. The attempts are limited, so that a row which
        crashes every worker eventually fails.
        """
        outcome: str = await workflow.execute_activity(
            ACTIVITY,
            payload,
            start_to_close_timeout=timedelta(days=1),
            heartbeat_timeout=timedelta(seconds=5 * HEARTBEAT_SECONDS),
            retry_policy=RetryPolicy(maximum_attempts=5),
        )
        return outcome
