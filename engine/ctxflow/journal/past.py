"""What a run takes as already known, in place of calls and of timing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ctxflow import events
from ctxflow.data.messages import Reply
from ctxflow.journal.entries import WindowReported
from ctxflow.language.spec import ReadOptions

MISSED = ("late", "failed", "cancelled")
"""The statuses of an optional read that came to nothing."""


@dataclass(frozen=True, slots=True)
class ToolRequest:
    key: str
    call_id: str | None
    """None for a `tool` step."""
    name: str
    arguments: Mapping[str, Any]


class Past:
    """This one knows nothing. Nodes are named by their paths, and None means: do it for real."""

    is_live = False
    """Whether the run may use the cache, call hooks and save."""
    is_masked = False
    """Whether a reply or result that it gives may have a mask in place of a credential."""
    error = "it did not finish"
    """Why the nodes that are cut short are so."""

    def found(
        self, reader: str, phase: str, source: str, path: str, read_options: ReadOptions
    ) -> str | None:
        """The status in which a reader is to find an optional source, which is at `path`."""
        return None

    def was_unfinished(self, node: str) -> bool:
        """Whether the node is never to give anything."""
        return False

    def slot(self, node: str, key: str, files: Sequence[str]) -> events.NodeFinished | None:
        return None

    def step(self, node: str, key: str) -> events.NodeFinished | None:
        """A step's value, where that came from the cache and so has no reply."""
        return None

    def expects(self, node: str) -> bool:
        """Whether it may well answer for the step, whose model need then not be made ready."""
        return False

    def reply(self, node: str, key: str) -> Reply | None:
        return None

    def window(self, node: str, key: str) -> WindowReported | None:
        """Return the window that the step began to use at this request."""
        return None

    def findings(self, node: str, key: str) -> tuple[str, ...] | None:
        """Those of a plugin's check."""
        return None

    def offered(self, node: str) -> tuple[Mapping[str, Any], ...] | None:
        """The tools that a step's model is told of, if none of them is to be opened."""
        return None

    def tool(self, node: str, request: ToolRequest) -> events.ToolFinished | None:
        return None

    def is_rerun(self, node: str) -> bool:
        """Whether a tool that the node calls now may change what later nodes found before."""
        return False
