"""The `history` producer."""

import ctxflow
from ctxflow_plugins.transcripts import as_parts


@ctxflow.producer
def history(context: ctxflow.RunContext, last: int = 20) -> ctxflow.Text:
    """The session's last messages, as a transcript. Field: messages."""
    if last < 0:
        raise ctxflow.ProducerError("`last` cannot be negative")
    return ctxflow.Text.from_parts("messages", as_parts(context.memory.history(last)))
