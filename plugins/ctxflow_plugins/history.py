"""The `history` producer."""

from typing import Annotated

from annotated_types import Ge

import ctxflow
from ctxflow_plugins.summaries.transcripts import as_parts


@ctxflow.producer
def history(context: ctxflow.RunContext, last: Annotated[int, Ge(0)] = 20) -> ctxflow.Text:
    """The session's last messages, as a transcript. Field: messages."""
    return ctxflow.Text.from_parts("messages", as_parts(context.memory.history(last)))
